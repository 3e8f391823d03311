package policy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func (w *world) names() (names []string) {
	for _, v := range w.host.Home.List() {
		names = append(names, v.Name)
	}
	return names
}

func TestAGlobDeletesOnlyWhatTheCallerSeesAndMayDelete(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"try-mine"}`)
	w.agent.do("vm_create", `{"name":"dev"}`)
	w.agent.do("vm_clone", `{"source":"dev","name":"try","count":3}`)
	w.agent.do("vm_start", `{"name":"try-2"}`)
	all := w.names()

	w.agent.refused(api.CodeInvalidArgument, "vm_delete", `{"name":"","match":"","confirm":true}`)
	w.agent.refused(api.CodeInvalidArgument, "vm_delete", `{"match":"try-[","confirm":true}`)
	w.agent.refused(api.CodeNotFound, "vm_delete", `{"match":"none-*","confirm":true}`)
	w.profile("deny = ['vm_delete:try-3']\n")
	w.agent.refused(api.CodeDenied, "vm_delete", `{"match":"try-*","confirm":true}`)
	w.profile("own_only = true\n")
	rig.Contains(t, w.agent.do("vm_delete", `{"match":"TRY-*","dry_run":true}`), "try-1", "try-3")
	expectList(t, "before", w.names(), all...)

	result := w.agent.do("vm_delete", `{"match":"try-*","confirm":true}`)
	rig.Contains(t, result, `"failed":[{"name":"try-2","error":"wrong_state`)
	expectList(t, "after", w.names(), "dev", "try-2", "try-mine")
}

func TestAGlobDoesNotReachAVMThatCameAfterTheGate(t *testing.T) {
	w := newWorld(t)
	w.agent.do("vm_create", `{"name":"try-1"}`)
	_, err := w.meanwhile(func() {
		w.person.do("vm_configure", `{"name":"try-1","new_name":"judged"}`)
		w.person.do("vm_create", `{"name":"try-1"}`)
	}, "vm_delete", `{"match":"try-*","confirm":true}`)
	rig.Must(t, err)
	expectList(t, "the VMs", w.names(), "try-1")
}

func TestAReplacementIsJudgedAsAllThatItDoes(t *testing.T) {
	w := newWorld(t)
	w.agent.do("vm_create", `{"name":"dev","idle_s":600}`)
	w.agent.do("vm_snapshot", `{"name":"dev","snapshot":"kept"}`)
	w.agent.do("vm_forward", `{"name":"dev","guest_port":80}`)
	w.agent.do("vm_clone", `{"source":"dev","name":"fork"}`)
	old, fork := w.vm("dev"), w.vm("fork")
	const args = `{"name":"dev","replace_with":"fork","confirm":true}`

	for _, rule := range []string{
		"vm_delete:dev", "vm_configure:fork", "vm_forward", "vm_suspend", "snapshot_delete", "vm_exec:fork",
	} {
		w.profile("deny = ['" + rule + "']\n")
		w.agent.refused(api.CodeDenied, "vm_delete", args)
	}
	w.profile("")
	w.agent.refused(api.CodeInvalidArgument, "vm_delete", `{"name":"dev","replace_with":"dev","confirm":true}`)
	w.agent.refused(api.CodeInvalidArgument, "vm_delete",
		`{"name":"dev","replace_with":"fork","confirm":true,"purge":true}`)
	w.agent.do("vm_delete", `{"name":"dev","replace_with":"fork","dry_run":true}`)
	expectList(t, "before", w.names(), "dev", "fork")

	w.agent.do("vm_delete", args)
	expectList(t, "after", w.names(), "dev")
	now := w.vm("dev")
	rig.Equal(t, "the id", now.ID, fork.ID)
	rig.Equal(t, "the forward", now.Forwards[0], old.Forwards[0])
	rig.Equal(t, "the idle limit", now.Lifetime.IdleSeconds, 600)
	w.person.do("vm_recover", `{"name":%q,"new_name":"old"}`, old.ID)
	expectList(t, "the old one's snapshots", w.vm("old").Snapshots().Names(), "kept")
}

func TestAReplacementDoesNotLiftAProfilesTimeToLive(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"dev"}`)
	w.profile("ttl = '1h'\n")
	w.agent.do("vm_clone", `{"source":"dev","name":"fork","start":true}`)
	expires := w.vm("fork").Lifetime.Expires
	w.agent.do("vm_delete", `{"name":"dev","replace_with":"fork","confirm":true}`)
	rig.Equal(t, "it expires as before", w.vm("dev").Lifetime.Expires.Equal(expires) && expires.After(time.Now()), true)
}

func TestTheNextCallSettlesAReplacementThatWasKilled(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"dev"}`)
	w.person.do("vm_clone", `{"source":"dev","name":"fork","start":true}`)
	old, fork := w.vm("dev"), w.vm("fork")
	successions := filepath.Join(w.host.Home.Dir, "successions")
	// A copy of the note is what a killed process leaves: the same content, without the lock.
	leaveNote := func() {
		end, err := w.host.Home.BeginSuccession(store.Succession{OldID: old.ID, HeirID: fork.ID, Name: "dev"})
		rig.Must(t, err)
		defer end()
		rig.Must(t, os.CopyFS(successions+"/left", os.DirFS(rig.Glob(t, successions+"/*")[0])))
	}

	leaveNote()
	w.person.do("vm_list", `{}`)
	expectList(t, "killed before the deletion", w.names(), "dev", "fork")
	expectList(t, "notes", rig.Glob(t, successions+"/*"))

	leaveNote()
	rig.Must(t, old.Trash(t.Context()))
	rig.Contains(t, w.person.do("vm_exec", `{"name":"dev","command":"hostname"}`), `"stdout":"dev\n"`)
	rig.Equal(t, "killed after it", w.vm("dev").ID, fork.ID)
	expectList(t, "notes", rig.Glob(t, successions+"/*"))
}

func TestAnAgentLearnsOnlyWhatItMayOfWhoMadeAVM(t *testing.T) {
	w := newWorld(t)
	elsewhere := t.TempDir()
	other := caller{w, op.Client{Name: "stdio:" + elsewhere, Profile: "default", Program: "tool", Dir: elsewhere}}
	other.do("vm_create", `{"name":"theirs"}`)
	w.person.do("vm_create", `{"name":"persons"}`)
	w.agent.do("vm_clone", `{"source":"theirs","name":"own"}`)
	maker := func(c caller, name string) api.Maker {
		return *rig.Decode[api.InfoResult](t, []byte(c.do("vm_info", `{"name":%q}`, name))).MadeBy
	}

	whole := api.Maker{Kind: "agent", Caller: other.client.Name, Profile: "default", Program: "tool", Folder: elsewhere}
	rig.Equal(t, "for a person", maker(w.person, "theirs"), whole)
	rig.Equal(t, "another's", maker(w.agent, "theirs"), api.Maker{Kind: "agent"})
	rig.Equal(t, "a person's", maker(w.agent, "persons"), api.Maker{Kind: "person", Folder: w.project})
	own := api.Maker{Kind: "agent", Caller: "agent", Profile: "test", Folder: w.project}
	rig.Equal(t, "its own", maker(w.agent, "own"), own)
	rig.Equal(t, "the list names the folder", strings.Contains(w.agent.do("vm_list", `{}`), elsewhere), false)

	rig.Must(t, os.Remove(w.vm("theirs").Path("maker.json")))
	old := api.Maker{Kind: "agent", Caller: other.client.Name, Profile: "default"}
	rig.Equal(t, "of an earlier release", maker(w.person, "theirs"), old)
}
