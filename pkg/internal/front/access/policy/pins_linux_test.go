package policy_test

import (
	"encoding/json"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// twoVMs makes the running VMs a and b, each with its first name in /who, and returns
// what swaps their names.
func (w *world) twoVMs() (swap func()) {
	for _, name := range []string{"a", "b"} {
		w.person.do("vm_create", `{"name":%q,"start":true}`, name)
		w.person.do("vm_exec", `{"name":%q,"command":"echo was-%s >/who"}`, name, name)
	}
	return func() {
		for _, rename := range [][2]string{{"a", "x"}, {"b", "a"}, {"x", "b"}} {
			w.person.do("vm_configure", `{"name":%q,"new_name":%q}`, rename[0], rename[1])
		}
	}
}

func (w *world) who(source string) string {
	return w.person.do("vm_run", `{"image":%q,"command":"cat /who","cold":true}`, source)
}

func TestTheVMThatWasJudgedIsUsed(t *testing.T) {
	w := newWorld(t)
	swap := w.twoVMs()
	judged, other := w.vm("a"), w.vm("b")
	call := func(operation, args string) string {
		t.Helper()
		result, err := w.meanwhile(swap, operation, args)
		rig.Must(t, err)
		return result
	}
	for _, c := range [][2]string{
		{"vm_exec", `{"name":"a","command":"cat /who"}`},
		{"file_read", `{"name":"A","path":"/who"}`},
		{"vm_run", `{"image":"a","command":"cat /who"}`},
	} {
		rig.Contains(t, call(c[0], c[1]), "was-a")
		swap()
	}
	rig.Contains(t, call("vm_info", `{"name":"a"}`), judged.ID)
	swap()
	call("vm_clone", `{"source":"a","name":"copy"}`)
	rig.Contains(t, w.who("copy"), "was-a")
	swap()
	call("image_commit", `{"name":"a","image":"committed"}`)
	rig.Contains(t, w.person.do("image_list", "{}"), `"origin":"b"`)
	swap()
	call("vm_snapshot", `{"name":"a","snapshot":"s"}`)
	expectList(t, "the snapshots", judged.Snapshots().Names(), "s")
	swap()
	call("vm_configure", `{"name":"a","cpus":7}`)
	rig.Equal(t, "the CPUs", w.vm(judged.ID).Config.CPUs, 7)
	swap()
	call("vm_stop", `{"name":"a"}`)
	swap()
	call("vm_delete", `{"name":"a","confirm":true,"force":true}`)
	rig.Equal(t, "the VM in the trash", w.host.Home.Trashed()[0].ID, judged.ID)
	rig.Equal(t, "the other VM", w.vm(other.ID).Status.State, api.StateRunning)
}

func TestNothingTakesThePlaceOfWhatWasJudged(t *testing.T) {
	remakeVM := func(w *world) {
		id := w.vm("box").ID
		w.person.do("vm_delete", `{"name":"box","confirm":true,"purge":true}`)
		w.person.do("vm_create", `{"name":"box"}`)
		w.person.do("vm_create", `{"name":%q}`, id)
	}
	swapSnapshots := func(w *world) {
		for _, rename := range [][2]string{{"old", "x"}, {"new", "old"}, {"x", "new"}} {
			w.person.do("snapshot_rename", `{"name":"box","snapshot":%q,"new_name":%q}`, rename[0], rename[1])
		}
	}
	commit := func(image string) func(*world) {
		return func(w *world) { w.person.do("image_commit", `{"name":"box","image":%q,"replace":true}`, image) }
	}
	for _, c := range []struct {
		change          func(*world)
		operation, args string
		want            api.Code
	}{
		{remakeVM, "vm_delete", `{"name":"box","confirm":true}`, api.CodeNotFound},
		{remakeVM, "vm_clone", `{"source":"box","name":"copy"}`, api.CodeNotFound},
		{swapSnapshots, "snapshot_delete", `{"name":"box","snapshot":"old","purge":true}`, api.CodeWrongState},
		{swapSnapshots, "snapshot_rename", `{"name":"box","snapshot":"old","new_name":"y"}`, api.CodeWrongState},
		{swapSnapshots, "vm_revert", `{"name":"box","snapshot":"old"}`, api.CodeWrongState},
		{swapSnapshots, "vm_clone", `{"source":"box@old","name":"copy"}`, api.CodeWrongState},
		{swapSnapshots, "image_commit", `{"name":"box","snapshot":"old","image":"i"}`, api.CodeWrongState},
		{swapSnapshots, "vm_export", `{"name":"box","snapshot":"old","path":"f"}`, api.CodeWrongState},
		{commit("base"), "image_delete", `{"image":"base","confirm":true,"force":true}`, api.CodeWrongState},
		{commit("base"), "image_commit", `{"name":"box","image":"base","replace":true}`, api.CodeWrongState},
		{commit("base"), "image_push", `{"image":"base","reference":"127.0.0.1:1/a","dry_run":true}`, api.CodeWrongState},
		{commit("base"), "vm_create", `{"name":"copy","image":"base"}`, api.CodeWrongState},
		{commit("free"), "image_commit", `{"name":"box","image":"free","replace":true}`, api.CodeAlreadyExists},
	} {
		t.Run(c.operation, func(t *testing.T) {
			w := newWorld(t)
			w.person.do("vm_create", `{"name":"box"}`)
			w.person.do("vm_snapshot", `{"name":"box","snapshot":"old"}`)
			w.person.do("vm_snapshot", `{"name":"box","snapshot":"new"}`)
			w.person.do("image_commit", `{"name":"box","image":"base"}`)
			_, err := w.meanwhile(func() { c.change(w) }, c.operation, c.args)
			expectCode(t, c.args, err, c.want)
		})
	}
}

func TestANewVMDoesNotStandInForAnImage(t *testing.T) {
	w := newWorld(t)
	result, err := w.meanwhile(func() {
		w.person.do("vm_create", `{"name":"default","start":true}`)
		w.person.do("vm_exec", `{"name":"default","command":"touch /private"}`)
	}, "vm_run", `{"image":"default","command":"test -e /private"}`)
	rig.Must(t, err)
	rig.Contains(t, result, `"exit_code":1`)
}

func TestAStartThatWasNoRevertDoesNotBecomeOne(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box","start":true}`)
	w.person.do("vm_snapshot", `{"name":"box"}`)
	w.person.do("vm_exec", `{"name":"box","command":"touch /later"}`)
	w.person.do("vm_suspend", `{"name":"box"}`)
	_, err := w.meanwhile(func() { w.person.do("vm_stop", `{"name":"box"}`) }, "vm_start", `{"name":"box","restore":true,"purge":true}`)
	rig.Must(t, err)
	w.person.do("file_read", `{"name":"box","path":"/later"}`)
}

func TestTheTrashGivesUpWhatWasJudged(t *testing.T) {
	w := newWorld(t)
	deleteOne := func(name string) string {
		w.person.do("vm_create", `{"name":%q}`, name)
		id := w.vm(name).ID
		w.person.do("vm_delete", `{"name":%q,"confirm":true}`, name)
		return id
	}
	judged := deleteOne("box")
	_, err := w.meanwhile(func() { deleteOne(judged) }, "vm_recover", `{"name":"box"}`)
	rig.Must(t, err)
	rig.Equal(t, "the VM that came back", w.vm("box").ID, judged)

	var later string
	_, err = w.meanwhile(func() { later = deleteOne("later") }, "vm_purge", `{"confirm":true}`)
	rig.Must(t, err)
	rig.Equal(t, "VMs in the trash", len(w.host.Home.Trashed()), 1)
	rig.Equal(t, "the one that stays", w.host.Home.Trashed()[0].ID, later)
}

func TestAnApprovalIsBoundToIDs(t *testing.T) {
	w := newWorld(t)
	remake := func() {
		_, _ = w.person.try("vm_delete", `{"name":"box","confirm":true,"purge":true}`)
		w.person.do("vm_create", `{"name":"box"}`)
		w.person.do("vm_snapshot", `{"name":"box","snapshot":"s"}`)
	}
	retake := func() {
		w.person.do("snapshot_delete", `{"name":"box","snapshot":"s","purge":true}`)
		w.person.do("vm_snapshot", `{"name":"box","snapshot":"s"}`)
	}
	recommit := func() { w.person.do("image_commit", `{"name":"box","image":"base","replace":true}`) }
	redelete := func() {
		w.person.do("vm_create", `{"name":"gone"}`)
		w.person.do("vm_delete", `{"name":"gone","confirm":true}`)
	}
	w.profile("ask = ['*']")
	for _, c := range []struct {
		renew           func()
		operation, args string
	}{
		{remake, "vm_clone", `{"source":"box","name":"copy"}`},
		{remake, "vm_info", `{"name":"box"}`},
		{retake, "vm_revert", `{"name":"box","snapshot":"s"}`},
		{retake, "snapshot_delete", `{"name":"box","snapshot":"s"}`},
		{recommit, "image_commit", `{"name":"box","image":"base","replace":true}`},
		{recommit, "image_delete", `{"image":"base","confirm":true,"force":true}`},
		{redelete, "vm_purge", `{"name":"gone","confirm":true}`},
		{remake, "vm_delete", `{"name":"box","confirm":true}`},
	} {
		c.renew()
		w.answer(w.agent.asks(c.operation, "%s", c.args), true)
		c.renew()
		w.answer(w.agent.asks(c.operation, "%s", c.args), true)
		w.agent.do(c.operation, "%s", c.args)
	}
}

func TestAJobIsJudgedByTheVMThatItRunsIn(t *testing.T) {
	w := newWorld(t)
	w.agent.do("vm_create", `{"name":"box","start":true}`)
	var started api.Pending
	rig.Must(t, json.Unmarshal([]byte(w.agent.do("vm_exec", `{"name":"box","command":"cat","background":true}`)), &started))
	w.person.do("vm_configure", `{"name":"box","new_name":"renamed"}`)
	w.person.do("vm_create", `{"name":"box"}`)
	w.agent.do("job_input", `{"job":%q,"stdin":"a"}`, started.Job)

	w.person.do("vm_configure", `{"name":"renamed","mounts":["%s:/outside"]}`, t.TempDir())
	w.agent.refused(api.CodeDenied, "job_input", `{"job":%q,"stdin":"a"}`, started.Job)
	w.person.do("job_cancel", `{"job":%q}`, started.Job)
}

func TestACopyGetsTheSettingsThatWereJudged(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box","net":"none"}`)
	widen := func() {
		w.person.do("vm_configure", `{"name":"box","net":"open","cpus":3,"mounts":["%s:/outside"]}`, t.TempDir())
	}
	_, err := w.meanwhile(widen, "vm_clone", `{"source":"box","name":"copy"}`)
	rig.Must(t, err)
	config := w.vm("copy").Config
	rig.Equal(t, "the network", config.Network.Mode, api.NetNone)
	rig.Equal(t, "the mounts", len(config.Mounts), 0)
	rig.Equal(t, "the CPUs", config.CPUs, 1)
}
