//go:build linux

package crash_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// A merge follows the snapshot that makes it due, so its steps are the supervisor's last.
func TestMergeAtEachStep(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.makeOneLayerShortOfAMerge("deep")

	var result rig.Result
	snapshotAndMerge := func(f fixture) func() {
		return func() {
			result = f.Try("snapshot", "live", "made")
			rig.Eventually(f.t, "the merge has ended", func() bool {
				log := f.Run("logs", "live")
				return strings.Contains(log, "merged layers") || strings.Contains(log, "long chain") ||
					f.Info("live").State != "running"
			})
		}
	}
	steps := countSteps(t, f.startLive("deep"), snapshotAndMerge(f))
	rig.Contains(t, f.Run("logs", "live"), "merged layers")
	f.Run("rm", "--force", "--purge", "live")

	// The merged layer is flushed, named, made durable, linked into the VM's folder and made durable
	// there. Last, the top layer is flushed with its new header.
	const mergeSteps = 6
	faults := []fault{kill, killChild, diskFull}
	for back := range mergeSteps {
		for i, fault := range faults {
			// Most steps end in a boot, so the faults take turns.
			if !*everyStep && back%len(faults) != i {
				continue
			}
			t.Run(fmt.Sprintf("%d before the last, %s", back, fault), func(t *testing.T) {
				f := f.in(t)
				if !interruptRunning(t, f.startLive("deep"), fault, atStep(steps-back), snapshotAndMerge(f)) {
					t.Fatal("the fault never struck")
				}
				if fault == diskFull {
					rig.Contains(t, f.Run("logs", "live"), "long chain")
					rig.Equal(t, "state", f.Info("live").State, "running")
					f.Sh("live", "sync; echo 3 > /proc/sys/vm/drop_caches")
				}
				f.checkLive(fault, result)
			})
		}
	}
	f.Run("rm", "--purge", "deep")
	f.assertNothingLeaked()
}

// makeOneLayerShortOfAMerge makes a suspended VM that holds "synced" in one of many small layers.
func (f fixture) makeOneLayerShortOfAMerge(name string) {
	f.t.Helper()
	const layersOfAMerge = 8
	f.Run("clone", "base@new", name, "--start")
	f.Sh(name, "printf synced > /file")
	for len(rig.Glob(f.t, f.Info(name).Dir+"/*.qcow2")) < layersOfAMerge-1 {
		f.Run("snapshot", name)
	}
	f.Run("suspend", name)
}

// startLive starts a fork called live, and returns the pid of its supervisor.
func (f fixture) startLive(source string) int {
	f.t.Helper()
	f.Run("clone", source, "live", "--start")
	// A merge is sure to follow only a layer that is about as large as all the others.
	f.Sh("live", "head -c 1000000 /dev/urandom > /noise")
	return f.Info("live").SupervisorPID
}
