package machine_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/fake"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestCloneOfARunningVMHasItsMemoryAndGoesItsOwnWay(t *testing.T) {
	svc := machinetest.New(t)
	source := machinetest.Running(t, svc, "source")
	machinetest.Sh(t, svc, source, "echo first | tee /run/word >word")

	clone := machinetest.Create(t, svc, "source", "clone")
	rig.Equal(t, "state", clone.Status.State, api.StateSuspended)
	rig.Equal(t, "the clone", machinetest.Sh(t, svc, clone, "cat /run/word word; hostname"), "first\nfirst\nclone")

	machinetest.Sh(t, svc, clone, "echo second >word")
	rig.Equal(t, "the source", machinetest.Sh(t, svc, source, "cat word"), "first")
}

func TestRevertKeepsWhatItReplaces(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	machinetest.Sh(t, svc, v, "echo before >/run/word")
	snapshot, _, err := svc.VMs.Snapshot(t.Context(), v, "")
	rig.Must(t, err)
	machinetest.Sh(t, svc, v, "echo after >/run/word")

	reverted, err := svc.VMs.Revert(t.Context(), v, snapshot, machine.RevertOptions{})
	rig.Must(t, err)
	rig.Equal(t, "the word", machinetest.Sh(t, svc, v, "cat /run/word"), "before")
	replaced, err := machine.LastReplacedState(v)
	rig.Must(t, err)
	rig.Equal(t, "the item in the trash", replaced.ID, reverted.Trash.ID)
}

func TestFailedSaveLeavesTheVMRunningAndNothingBehind(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	machinetest.Sh(t, svc, v, "touch "+fake.FailSaves)

	_, _, err := svc.VMs.Snapshot(t.Context(), v, "")
	rig.Equal(t, "the snapshot fails", err != nil, true)
	rig.Equal(t, "the suspension fails", svc.VMs.Suspend(t.Context(), v) != nil, true)

	rig.Equal(t, "output", machinetest.Sh(t, svc, v, "echo alive"), "alive")
	rig.Equal(t, "snapshots", len(v.Snapshots().Names()), 0)
	rig.Equal(t, "stages", len(rig.Glob(t, filepath.Join(svc.Home.Dir, "tmp", "*"))), 0)
}

func TestScratchVMEndsWithItsHolder(t *testing.T) {
	svc := machinetest.New(t)
	source, err := svc.Blueprints.FindSource("", "", svc.Home.Find)
	rig.Must(t, err)
	scratch, err := svc.Warm.Scratch(t.Context(), blueprint.Blueprint{Source: source}, false)
	rig.Must(t, err)
	rig.Equal(t, "warmth", scratch.Warmth, api.Warm)

	rig.Must(t, scratch.Supervisor.Close())
	rig.Eventually(t, "its folder is gone", func() bool {
		_, err := os.Stat(scratch.VM.Dir)
		return err != nil
	})
}

func TestMountComesBackAfterASuspension(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	folder := t.TempDir()
	mount := func(r *store.Record) { r.Config.Mounts = []vm.Mount{{Host: folder, Guest: "/work"}} }
	rig.Must(t, svc.VMs.Reconfigure(t.Context(), v, mount))

	machinetest.Sh(t, svc, v, "echo one >>/work/log")
	rig.Must(t, svc.VMs.Suspend(t.Context(), v))
	machinetest.Sh(t, svc, v, "echo two >>/work/log")

	log, err := os.ReadFile(filepath.Join(folder, "log"))
	rig.Must(t, err)
	rig.Equal(t, "the host's file", string(log), "one\ntwo\n")
}
