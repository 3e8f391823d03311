package machine_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/fake"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestCloneOfARunningVMHasItsMemoryAndGoesItsOwnWay(t *testing.T) {
	host := machinetest.New(t)
	source := machinetest.Running(t, host, "source")
	machinetest.Sh(t, host, source, "echo first | tee /run/word >word")

	clone := machinetest.Create(t, host, "source", "clone")
	rig.Equal(t, "state", clone.Status.State, api.StateSuspended)
	rig.Equal(t, "the clone", machinetest.Sh(t, host, clone, "cat /run/word word; hostname"), "first\nfirst\nclone")

	machinetest.Sh(t, host, clone, "echo second >word")
	rig.Equal(t, "the source", machinetest.Sh(t, host, source, "cat word"), "first")
}

func TestRevertKeepsWhatItReplaces(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "box")
	machinetest.Sh(t, host, v, "echo before >/run/word")
	snapshot, _, err := host.Snapshot(t.Context(), v, "")
	rig.Must(t, err)
	machinetest.Sh(t, host, v, "echo after >/run/word")

	reverted, err := host.Revert(t.Context(), v, snapshot, false)
	rig.Must(t, err)
	rig.Equal(t, "the word", machinetest.Sh(t, host, v, "cat /run/word"), "before")
	replaced, err := machine.LastReplacedState(v)
	rig.Must(t, err)
	rig.Equal(t, "the item in the trash", replaced.ID, reverted.Trash.ID)
}

func TestFailedSaveLeavesTheVMRunningAndNothingBehind(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "box")
	machinetest.Sh(t, host, v, "touch "+fake.FailSaves)

	_, _, err := host.Snapshot(t.Context(), v, "")
	rig.Equal(t, "the snapshot fails", err != nil, true)
	rig.Equal(t, "the suspension fails", host.Suspend(t.Context(), v) != nil, true)

	rig.Equal(t, "output", machinetest.Sh(t, host, v, "echo alive"), "alive")
	rig.Equal(t, "snapshots", len(v.Snapshots().Names()), 0)
	rig.Equal(t, "stages", len(rig.Glob(t, filepath.Join(host.Home.Dir, "tmp", "*"))), 0)
}

func TestScratchVMEndsWithItsHolder(t *testing.T) {
	host := machinetest.New(t)
	source, err := host.FindSource("", "", host.Home.Find)
	rig.Must(t, err)
	scratch, err := host.Scratch(t.Context(), machine.Blueprint{Source: source}, false)
	rig.Must(t, err)
	rig.Equal(t, "warmth", scratch.Warmth, api.Warm)

	rig.Must(t, scratch.Supervisor.Close())
	rig.Eventually(t, "its folder is gone", func() bool {
		_, err := os.Stat(scratch.VM.Dir)
		return err != nil
	})
}

func TestMountComesBackAfterASuspension(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "box")
	folder := t.TempDir()
	mount := func(r *store.Record) { r.Config.Mounts = []vm.Mount{{Host: folder, Guest: "/work"}} }
	rig.Must(t, host.Reconfigure(t.Context(), v, mount))

	machinetest.Sh(t, host, v, "echo one >>/work/log")
	rig.Must(t, host.Suspend(t.Context(), v))
	machinetest.Sh(t, host, v, "echo two >>/work/log")

	log, err := os.ReadFile(filepath.Join(folder, "log"))
	rig.Must(t, err)
	rig.Equal(t, "the host's file", string(log), "one\ntwo\n")
}
