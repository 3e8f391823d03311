package snapshots_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// series is the VM "dev", which has a volume and gets a snapshot after each of its steps.
type series struct {
	t *testing.T
	h *rig.Home
	// steps is how many it has taken. The snapshots are called s1, s2 and so on.
	steps int
}

// step adds a file and overwrites another, on the root disk and on the volume.
func (s *series) step() {
	s.steps++
	s.h.Sh("dev", fmt.Sprintf("echo %d | tee /step.%03[1]d /data/step.%03[1]d /last /data/last", s.steps))
}

func (s *series) snapshot() { s.h.Run("snapshot", "dev", "s"+strconv.Itoa(s.steps)) }

// expect checks what a VM or a snapshot has on its disks after a number of steps.
func (s *series) expect(verb, source string, steps int) {
	s.t.Helper()
	const readDisks = `sync; echo 3 > /proc/sys/vm/drop_caches
		for dir in / /data/; do echo $(cat ${dir}step.* ${dir}last); done`
	var numbers string
	for step := range steps {
		numbers += strconv.Itoa(step+1) + " "
	}
	want := strings.Repeat(numbers+strconv.Itoa(steps)+"\n", 2)
	rig.Equal(s.t, source, s.h.Run(verb, source, "--", readDisks), want)
}

func (s *series) folders() []string { return []string{s.h.Info("dev").Dir, s.h.Path("volumes/data")} }

// repeatUntilMerged calls addLayer until the root disk and the volume have each lost layers.
func (s *series) repeatUntilMerged(addLayer func()) {
	s.t.Helper()
	// Chance decides when a merge begins, but one does before a chain is this deep.
	const maxLayers = 34
	folders := s.folders()
	seen := map[string]bool{}
	merged := map[string]bool{}
	for range maxLayers {
		for _, folder := range folders {
			for _, layer := range rig.Glob(s.t, folder+"/*.qcow2") {
				seen[layer] = true
			}
		}
		addLayer()
		for layer := range seen {
			if _, err := os.Stat(layer); err != nil {
				merged[filepath.Dir(layer)] = true
			}
		}
		if len(merged) == len(folders) {
			return
		}
	}
	s.t.Fatalf("only %v were merged", merged)
}

// largeLayers counts the different files of a size or more that are layers of the VM, of its
// volume or of its snapshots.
func (s *series) largeLayers(size int64) int {
	names := map[string]bool{}
	for _, folder := range append(s.folders(), s.h.Info("dev").Dir+"/snapshots/*") {
		for _, layer := range rig.Glob(s.t, folder+"/*.qcow2") {
			// A merge may have just removed it.
			if info, err := os.Stat(layer); err == nil && info.Size() >= size {
				names[info.Name()] = true
			}
		}
	}
	return len(names)
}

func TestMergesKeepEverySnapshotAndCopyNoLargeLayer(t *testing.T) {
	t.Parallel()
	const large = 40 << 20
	h := rig.New(t)
	s := &series{t: t, h: h}
	h.Run("create", "dev", "--memory", "192M", "--volume", "data:/data", "--start")
	h.Sh("dev", fmt.Sprintf(`yes | head -c %d > /run/part
		for i in $(seq 40); do cat /run/part; done | tee /large > /data/large`, large/40))

	s.repeatUntilMerged(func() {
		s.step()
		s.snapshot()
	})
	s.repeatUntilMerged(func() {
		s.step()
		h.Run("suspend", "dev")
		s.snapshot()
		// The memory fits only if the volume still has the top layer that it was saved with.
		h.Run("start", "dev")
		h.Sh("dev", "test -e /run/part")
	})
	rig.Equal(t, "copies of the two large layers", s.largeLayers(large), 2)
	rig.Equal(t, "a merge has failed", strings.Contains(h.Run("logs", "dev"), "long chain"), false)
	s.expect("exec", "dev", s.steps)

	// Each snapshot is read after some of the others have gone.
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(s.steps) {
		name := "s" + strconv.Itoa(i+1)
		s.expect("run", "dev@"+name, i+1)
		h.Run("snapshots", "rm", "--purge", "dev", name)
	}
	h.Run("suspend", "dev")
	s.expect("exec", "dev", s.steps)
	rig.Equal(t, "the large files", h.Sh("dev", "cmp /large /data/large && stat -c %s /large"), strconv.Itoa(large))
}
