//go:build bench

package bench

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

const (
	historyLength = 100
	// ownDiskMB is how much the guest has written to its disk before its history begins.
	ownDiskMB = 300
)

// history measures whether a long line of snapshots stays small, and its end quick to restore.
func (s snapshotBench) history() {
	s.h.Sh(large, fmt.Sprintf("head -c %dm /dev/shm/data >/own && sync", ownDiskMB))
	s.takeHistory()
	s.h.Run("stop", large, "--force")
	s.h.AwaitQuiet()
	s.compareEnds("Fork", func(snapshot string) time.Duration { return s.timeFork(large + "@" + snapshot) })
	// A revert must not find the flat image that the forks have made.
	rig.Must(s.t, os.RemoveAll(s.h.Path("flat")))
	s.compareEnds("Revert", s.timeRevert)
}

func historyName(n int) string { return fmt.Sprint("step-", n) }

func (s snapshotBench) takeHistory() {
	s.h.Run("snapshot", large, historyName(1))
	afterFirst := s.diskInUse()
	var calls samples
	var largestStep int64
	written := s.bytesWritten()
	for n := 2; n <= historyLength; n++ {
		s.h.Sh(large, fmt.Sprintf("head -c 1m /dev/urandom >/file-%d", n))
		calls = append(calls, timed(func() { s.h.Run("snapshot", large, historyName(n)) }))
		before := written
		written = s.bytesWritten()
		largestStep = max(largestStep, written-before)
	}
	s.reportSize("Host disk of 100 snapshots with 1 MiB written between them, beyond the first",
		s.diskInUse()-afterFirst, historyLength*16*mebibyte, "100 × 16 MiB")
	report(s.t, row{
		Measure:  "The most that one of those steps wrote to the host's disk",
		Figure:   mebibytes(largestStep),
		Baseline: fmt.Sprintf("The guest's own disk data: %d MiB", ownDiskMB),
		Target:   "< that",
		Met:      largestStep < ownDiskMB*mebibyte,
	})
	report(s.t, row{Measure: "The whole `mirage snapshot` in those steps", Figure: calls.String()})
}

// bytesWritten returns how much the VM's processes have written to files. Unlike the space in use,
// that shows a copy whose original is deleted in the same step.
func (s snapshotBench) bytesWritten() (total int64) {
	for _, p := range s.h.Processes() {
		counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.PID))
		rig.Must(s.t, err)
		_, rest, _ := strings.Cut(string(counters), "\nwrite_bytes:")
		var bytes int64
		_, err = fmt.Sscan(rest, &bytes)
		rig.Must(s.t, err)
		total += bytes
	}
	return total
}

// compareEnds holds a way to restore the last snapshot to the same for the first.
func (s snapshotBench) compareEnds(way string, restore func(snapshot string) time.Duration) {
	first, last := historyName(1), historyName(historyLength)
	restore(first)
	firstTime := restore(last) // may build a flat image
	var r, ofFirst, ofLast samples
	for range 7 {
		r = append(r, s.timeBareRestore())
		ofFirst = append(ofFirst, restore(first))
		ofLast = append(ofLast, restore(last))
	}
	report(s.t, row{
		Measure:  way + ", first of the 100 snapshots, to first command",
		Figure:   ofFirst.String(),
		Baseline: "R = " + milliseconds(r.median()),
	})
	report(s.t, row{Measure: way + ", 100th snapshot, the first time", Figure: milliseconds(firstTime)})
	within(s.t, way+", 100th snapshot, after that", ofLast, "the first", ofFirst, 1.5, "1.5 times that")
}

// timeRevert returns the time to the end of the first command. The VM is stopped before and after.
func (s snapshotBench) timeRevert(snapshot string) time.Duration {
	took := timed(func() {
		s.h.Run("revert", large, snapshot, "--purge")
		s.h.Sh(large, "true")
	})
	rig.Equal(s.t, "the VM has the snapshot's memory", s.h.Info(large).Restored, true)
	s.h.Run("stop", large, "--force")
	s.h.AwaitQuiet()
	return took
}
