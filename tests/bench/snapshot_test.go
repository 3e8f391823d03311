//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

const (
	// large is the name of a guest that has largeDataMB of data in its memory.
	large       = "large"
	largeDataMB = 1536

	mebibyte = 1 << 20
)

// TestSnapshots measures what it costs to save a large guest, and to restore it.
func TestSnapshots(t *testing.T) {
	bare := newBareGuest(t, rig.New(t))
	bare.save()
	scribble := buildScribble(t)
	for _, part := range []struct {
		name string
		run  func(snapshotBench)
	}{
		{"pauses", snapshotBench.pauses},
		{"forks", snapshotBench.forks},
		{"history", snapshotBench.history},
	} {
		t.Run(part.name, func(t *testing.T) {
			s := snapshotBench{t: t, h: rig.New(t), bare: bare}
			s.bootLarge(scribble)
			part.run(s)
		})
	}
}

// snapshotBench is a home with a large guest, and the baseline beside it.
type snapshotBench struct {
	t    *testing.T
	h    *rig.Home
	bare bareGuest
}

func buildScribble(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "scribble")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", path, "./scribble")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return path
}

func (s snapshotBench) bootLarge(scribble string) {
	s.h.Run("create", large, "--memory", "2G", "--start")
	s.h.Run("cp", scribble, large+":/usr/bin/scribble")
	s.h.Sh(large, "mount -o remount,size=100% /dev/shm && scribble fill "+strconv.Itoa(largeDataMB))
}

// save runs a command that saves a running guest. It returns the pause that this reports, and its whole time.
func (s snapshotBench) save(args ...string) (pause, whole time.Duration) {
	type saved struct {
		PauseMS float64 `json:"pause_ms"`
	}
	var result saved
	whole = timed(func() { result = rig.JSON[saved](s.h, args...) })
	if result.PauseMS == 0 {
		s.t.Fatalf("mirage %q reports no pause", args)
	}
	return time.Duration(result.PauseMS * float64(time.Millisecond)), whole
}

// forks measures the forks of a large guest's snapshot, which has a layer as most do.
func (s snapshotBench) forks() {
	s.h.Run("snapshot", large)
	s.h.Sh(large, "scribble change 20")
	s.h.Run("snapshot", large, "source")
	s.h.Run("stop", large, "--force")
	const source = large + "@source"

	first := s.timeFork(source)
	var r, later samples
	for range 7 {
		r = append(r, s.timeBareRestore())
		later = append(later, s.timeFork(source))
	}
	baseline := "R = " + milliseconds(r.median())
	report(s.t, row{
		Measure:  "First fork of a large guest's snapshot, which builds the flat image",
		Figure:   milliseconds(first),
		Baseline: baseline,
	})
	report(s.t, row{Measure: "Later forks of it, to first command", Figure: later.String(), Baseline: baseline})

	s.snapshotsOfAFork(source)
	s.idleForks(source)
}

// timeFork returns the time to the end of a new fork's first command.
func (s snapshotBench) timeFork(source string) time.Duration {
	took := timed(func() {
		s.h.Run("clone", source, "fork", "--start")
		s.h.Sh("fork", "true")
	})
	rig.Equal(s.t, "the fork has its source's memory", s.h.Info("fork").Restored, true)
	s.h.Run("rm", "--force", "--purge", "fork")
	s.h.AwaitQuiet()
	return took
}

func (s snapshotBench) timeBareRestore() time.Duration {
	guest, took := s.bare.restore()
	guest.end()
	return took
}

func (s snapshotBench) snapshotsOfAFork(source string) {
	s.h.Run("clone", source, "fork", "--start")
	defer s.h.Run("rm", "--force", "--purge", "fork")
	var b, pauses, calls samples
	var mostAdded int64
	for range 7 {
		b = append(b, s.bare.cold())
		before := s.diskInUse()
		s.h.Sh("fork", "scribble change 20")
		pause, whole := s.save("snapshot", "fork")
		pauses = append(pauses, pause)
		calls = append(calls, whole)
		mostAdded = max(mostAdded, s.diskInUse()-before)
	}
	within(s.t, "`mirage snapshot` of a large fork after 20 MiB changed, whole process", calls, "B", b, 0.1, "B/10")
	within(s.t, "The pause in that", pauses, "B", b, 0.1, "B/10")
	s.reportSize("Host disk that it adds, the most of 7", mostAdded, 64*mebibyte, "64 MiB")
}

func (s snapshotBench) idleForks(source string) {
	const count = 20
	s.h.AwaitQuiet()
	s.h.Run("clone", source, "idle", "--count", strconv.Itoa(count), "--start")
	time.Sleep(10 * time.Second)
	for _, name := range []string{"idle-1", "idle-" + strconv.Itoa(count)} {
		rig.Equal(s.t, name+" has its source's memory", s.h.Info(name).Restored, true)
	}
	pssKB, _ := footprint(s.t, s.h)
	s.reportSize("Memory of each of 20 idle forks of a large guest, with its supervisor (PSS)",
		int64(pssKB)*1024/count, 40*mebibyte, "40 MiB")
}

// diskInUse returns the space that the home takes, without the flat images. A file with many links counts once.
func (s snapshotBench) diskInUse() (bytes int64) {
	du := exec.CommandContext(s.t.Context(), "du", "--summarize", "--block-size=1",
		"--exclude="+s.h.Path("flat"), "--exclude=flat.ram", s.h.Dir)
	output, err := du.Output()
	rig.Must(s.t, err)
	_, err = fmt.Sscan(string(output), &bytes)
	rig.Must(s.t, err)
	return bytes
}

func (s snapshotBench) reportSize(measure string, bytes, limit int64, target string) {
	s.t.Helper()
	report(s.t, row{Measure: measure, Figure: mebibytes(bytes), Target: "≤ " + target, Met: bytes <= limit})
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/mebibyte) }
