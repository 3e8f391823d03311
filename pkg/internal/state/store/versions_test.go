package store_test

import (
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func mountWritable(r *store.Record) {
	r.Config.Mounts = []vm.Mount{{Guest: "/plain"}, {Guest: "/work", Writable: []string{"*"}}}
}

func TestARecordHasTheLowestFormatThatCoversIt(t *testing.T) {
	home := newHome(t)
	v := create(t, home, "box")
	rig.Equal(t, "at first", find(t, home, "box").Format, 1)
	rig.Must(t, v.Update(mountWritable))
	rig.Equal(t, "with a newer field", find(t, home, "box").Format, 2)
	rig.Must(t, v.Update(func(r *store.Record) { r.Config.Mounts = r.Config.Mounts[:1] }))
	rig.Equal(t, "without it again", find(t, home, "box").Format, 1)
}

func TestNoFieldIsSetThatTheSupervisorWouldErase(t *testing.T) {
	v := create(t, newHome(t), "box")
	claim := supervise(t, v, store.Status{Revision: 0})
	before := read(t, v.Path("vm.json"))
	wantError(t, v.Update(mountWritable), api.CodeWrongState, "config.mounts.writable", "Restart it first")
	rig.Equal(t, "the record", read(t, v.Path("vm.json")), before)
	rig.Equal(t, "mounts in memory", len(v.Config.Mounts), 0)
	rig.Must(t, v.Update(func(r *store.Record) { r.Config.CPUs = 3 }))

	rig.Must(t, claim.Close())
	supervise(t, v, store.Status{Revision: store.RecordRevision})
	rig.Must(t, v.Update(mountWritable))
}

func TestAnUpdateKeepsFieldsThatItDoesNotKnow(t *testing.T) {
	for _, role := range []store.Role{store.Kept, store.Run} {
		v, err := tryCreate(t, newHome(t), store.Record{Role: role}, "")
		rig.Must(t, err)
		rig.Must(t, v.Update(func(r *store.Record) {
			r.Config.Mounts = []vm.Mount{{Guest: "/a"}, {Guest: "/b"}}
			r.Memory = &vm.Memory{}
		}))
		newer := strings.NewReplacer(
			`"logs":`, `"at_top": 12345678901234567890, "lifetime": {"in_empty": 1}, "logs":`,
			`"mode":`, `"nested": [1], "mode":`,
			`"guest": "/b"`, `"in_list": true, "guest": "/b"`,
			`"state_size":`, `"in_memory": 1, "state_size":`,
		).Replace(read(t, v.Path("vm.json")))
		rig.Must(t, os.WriteFile(v.Path("vm.json"), []byte(newer), 0o600))

		rig.Must(t, v.Update(func(r *store.Record) {
			r.Config.Mounts = r.Config.Mounts[1:]
			r.Memory = nil
			r.Config.Network.Mode = api.NetNone
			r.Lifetime.IdleSeconds = 5
		}))
		rig.Must(t, v.Update(func(r *store.Record) { r.Status.Reason = "again" }))
		record := read(t, v.Path("vm.json"))
		rig.Contains(t, record, `"at_top": 12345678901234567890`,
			"in_empty", "nested", "in_list", `"idle_s": 5`, `"none"`)
		removedStays := strings.Contains(record, "in_memory") || strings.Contains(record, `"/a"`)
		rig.Equal(t, "what was removed stays", removedStays, false)
	}
}

func TestAnUndoLeavesOtherChangesAlone(t *testing.T) {
	home := newHome(t)
	v := create(t, home, "box")
	rig.Must(t, v.Update(func(r *store.Record) { r.Config.Network.Allow = []string{"old"} }))
	undo, err := v.UpdateWithUndo(func(r *store.Record) error {
		r.Config.Network.Allow[0] = "new"
		r.Config.CPUs = 2
		r.Config.MemoryMB = 512
		return nil
	})
	rig.Must(t, err)
	rig.Must(t, find(t, home, "box").Update(func(r *store.Record) {
		r.Config.CPUs = 4
		r.Lifetime.IdleSeconds = 9
	}))

	rig.Must(t, undo())
	v = find(t, home, "box")
	rig.Equal(t, "a list that was changed in place", v.Config.Network.Allow[0], "old")
	rig.Equal(t, "its own change", v.Config.MemoryMB, 0)
	rig.Equal(t, "what the other overwrote", v.Config.CPUs, 4)
	rig.Equal(t, "what the other added", v.Lifetime.IdleSeconds, 9)
}
