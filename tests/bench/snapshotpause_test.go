//go:build bench

package bench

import (
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// pauses measures how long a large guest that has booted stands still while it is saved.
func (s snapshotBench) pauses() {
	s.pausesWhile("idle")
	stop := s.inBackground("scribble steady 20")
	s.pausesWhile("writing 20 MiB/s")
	stop()
	s.pauseSeenFromOutside()

	s.h.Configure("direct_save = false\n")
	s.unboundedSaves("idle, with `direct_save = false`")
	s.h.Configure("")

	defer s.inBackground("scribble flood")()
	rig.Eventually(s.t, "the guest floods its memory", func() bool { return s.h.Sh(large, "cat /run/output") != "" })
	s.unboundedSaves("changing every page as fast as it can")
}

// inBackground starts a command in the large guest. stop fails the test if it has ended by itself.
func (s snapshotBench) inBackground(command string) (stop func()) {
	pid := s.h.Sh(large, command+" >/run/output 2>/dev/null & echo $!")
	return func() { s.h.Sh(large, "kill "+pid) }
}

// pausesWhile measures the saves of a guest that is doing something. In each round the guest has
// no earlier save to build on at first, as after its boot.
func (s snapshotBench) pausesWhile(doing string) {
	baseline := filepath.Join(s.h.Info(large).Dir, "baseline")
	var b, first, firstCalls, later, laterCalls, clones samples
	for range 3 {
		b = append(b, s.bare.cold())
		rig.Must(s.t, os.RemoveAll(baseline))
		pause, whole := s.save("snapshot", large, "first")
		first = append(first, pause)
		firstCalls = append(firstCalls, whole)
		for range 3 {
			pause, whole = s.save("snapshot", large, "later")
			later = append(later, pause)
			laterCalls = append(laterCalls, whole)
			s.removeSnapshot("later")

			pause, _ = s.save("clone", large, "copy")
			clones = append(clones, pause)
			s.h.Run("rm", "--purge", "copy")
		}
		s.removeSnapshot("first")
	}
	within(s.t, "Pause in the first `snapshot` of a large guest, "+doing, first, "B", b, 0.1, "B/10")
	report(s.t, row{Measure: "That whole call", Figure: firstCalls.String()})
	within(s.t, "Pause in a later `snapshot`, "+doing, later, "B", b, 0.1, "B/10")
	report(s.t, row{Measure: "That whole call", Figure: laterCalls.String()})
	within(s.t, "Pause in a later `clone`, "+doing, clones, "B", b, 0.1, "B/10")
}

func (s snapshotBench) removeSnapshot(name string) {
	s.h.Run("snapshots", "rm", large, name, "--purge")
}

// unboundedSaves measures saves whose pause has no target, since all of the memory passes in it.
func (s snapshotBench) unboundedSaves(doing string) {
	var pauses, calls samples
	for range 3 {
		pause, whole := s.save("snapshot", large, "slow")
		pauses = append(pauses, pause)
		calls = append(calls, whole)
		s.removeSnapshot("slow")
	}
	report(s.t, row{Measure: "Pause in a `snapshot` of a large guest, " + doing, Figure: pauses.String()})
	report(s.t, row{Measure: "That whole call", Figure: calls.String()})
}

// pauseSeenFromOutside checks the pause that Mirage reports against the longest silence of a guest
// that prints all the time.
func (s snapshotBench) pauseSeenFromOutside() {
	ticker := s.h.Command("exec", large, "--timeout", "10m", "--", "scribble", "tick")
	ticks, err := ticker.StdoutPipe()
	rig.Must(s.t, err)
	rig.Must(s.t, ticker.Start())
	defer func() {
		_ = ticker.Process.Kill()
		_ = ticker.Wait()
	}()
	buffer := make([]byte, 64<<10)
	_, err = ticks.Read(buffer)
	rig.Must(s.t, err)

	// longestSilence listens until a tick comes after saved is closed.
	longestSilence := func(saved <-chan struct{}) (longest time.Duration) {
		for {
			var readErr error
			longest = max(longest, timed(func() { _, readErr = ticks.Read(buffer) }))
			if readErr != nil {
				s.t.Errorf("the ticks have ended: %v", readErr)
				return longest
			}
			select {
			case <-saved:
				return longest
			default:
			}
		}
	}
	s.h.Run("snapshot", large) // for the others to build on
	var reported, seen samples
	for range 5 {
		saved := make(chan struct{})
		silence := make(chan time.Duration, 1)
		go func() { silence <- longestSilence(saved) }()
		pause, _ := s.save("snapshot", large)
		close(saved)
		reported = append(reported, pause)
		seen = append(seen, <-silence)
	}
	report(s.t, row{
		Measure:  "Longest silence in a `snapshot` of a large guest that prints every 5 ms",
		Figure:   seen.String(),
		Baseline: "`pause_ms` = " + milliseconds(reported.median()),
	})
}
