package ops_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func TestOnlyTwoCopiesOfRunningVMsAreKeptAtOnce(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "dev")
	for range 2 {
		disk, err := host.Disks.OpenVM(t.Context(), v)
		rig.Must(t, err)
		defer disk.Close()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := host.Disks.OpenVM(ctx, v)
	rig.Equal(t, "a third waits", errors.Is(err, context.DeadlineExceeded), true)
}

func TestAnAgentCannotReachTheHelperThatReadsADisk(t *testing.T) {
	d := newDesk(t, "")
	disk, err := d.host.Disks.OpenAtRest(t.Context(), machinetest.Create(t, d.host, "", "prod"))
	rig.Must(t, err)
	defer disk.Close()
	rig.Must(t, d.host.Disks.Read(t.Context(), disk, func(*agentclient.Client) error {
		helpers := 0
		for _, v := range d.host.Home.Scratch() {
			if v.Role == store.Helper {
				helpers++
				refusedAt(d.asAgent("default"), api.CodeNotFound, api.FileList, api.FileListArgs{Name: v.ID})
			}
		}
		rig.Equal(t, "the helpers", helpers > 0, true)
		return nil
	}))
}

func TestTheWorkspacesCacheIsNoChangeOfTheDisk(t *testing.T) {
	d := newDesk(t, "echo old > a")
	d.create("dev")
	d.inGuest("dev", "rm -rf /var/cache/mirage; head -c 2000000 /dev/zero > big")
	doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "dev", Snapshot: "before"})
	d.diff("dev")
	d.inGuest("dev", "test -f /var/cache/mirage/workspace && touch /var/cache/mirage/other")
	files := doAt(d, api.VMDiff, api.DiffArgs{Name: "dev", Since: "before"}).Files
	rig.Equal(t, "the number of changes", len(files), 1)
	rig.Equal(t, "the change", files[0].Path+" "+files[0].Owner, "/var/cache/mirage/other 0:0")
}

func TestAnApplyCanBeUndoneAfterAReplacement(t *testing.T) {
	d := newDesk(t, "echo old > a")
	d.create("task")
	doAt(d, api.VMClone, api.CloneArgs{Source: "task", Name: "try", Start: true})
	d.inGuest("task", "echo source > b")
	d.inGuest("try", "echo fork > a")
	doAt(d, api.VMApply, api.ApplyArgs{Name: "task"})
	doAt(d, api.VMApply, api.ApplyArgs{Name: "try"})
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "task", ReplaceWith: "try", Force: true, Confirm: true})

	doAt(d, api.VMApply, api.ApplyArgs{Name: "task", Undo: true})
	rig.Equal(t, "after the fork's apply is undone", d.onHost("cat *")+"; "+d.diff("task"), "old source; modified a")
	doAt(d, api.VMApply, api.ApplyArgs{Name: "task", Undo: true})
	rig.Equal(t, "after the source's", d.onHost("cat *"), "old")
}
