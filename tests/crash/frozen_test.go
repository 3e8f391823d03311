//go:build linux

package crash_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// frozenFixture is a running VM with a snapshot, and a command under way in it.
type frozenFixture struct {
	*rig.Home
	t *testing.T
	// stream delivers the end of that command.
	stream chan rig.Result
}

func newFrozenFixture(t *testing.T) frozenFixture {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box", "--memory", "192M", "--display", "640x480", "--start")
	h.Sh("box", "echo kept >/file")
	h.Run("snapshot", "box")
	f := frozenFixture{Home: h, t: t, stream: make(chan rig.Result, 1)}
	go func() { f.stream <- h.Try("exec", "box", "--", "touch /begun; sleep 100000") }()
	h.Sh("box", "until [ -e /begun ]; do sleep 0.1; done")
	return f
}

// freeze stops the one process of the home whose name begins with program.
func (f frozenFixture) freeze(program string) (thaw func()) {
	f.t.Helper()
	processes := f.Processes()
	i := slices.IndexFunc(processes, func(p rig.Process) bool { return strings.HasPrefix(p.Program, program) })
	rig.Equal(f.t, "there is a "+program, i >= 0, true)
	return rig.Freeze(f.t, processes[i].PID)
}

// allFail makes the calls at once. Each must fail, and say all that is wanted.
func (f frozenFixture) allFail(calls []string, wanted ...string) {
	f.t.Helper()
	check := func(call string, result rig.Result) {
		for _, want := range wanted {
			if result.Code == 0 || !strings.Contains(result.Stderr, want) {
				f.t.Errorf("%s: want a failure with %q, got exit %d: %s", call, want, result.Code, result.Stderr)
			}
		}
	}
	var running sync.WaitGroup
	for _, call := range calls {
		running.Go(func() { check(call, f.Try(strings.Fields(call)...)) })
	}
	running.Wait()
	check("the command that was under way", <-f.stream)
}

// forcedCallsEndIt freezes the program anew for each forced call.
func (f frozenFixture) forcedCallsEndIt(program string) {
	f.t.Helper()
	for _, call := range []string{"revert box", "stop --force box", "rm --force box"} {
		f.Run("start", "box")
		rig.Equal(f.t, "the file", f.Sh("box", "cat /file"), "kept")
		before := f.Processes()
		f.freeze(program)
		f.Run(strings.Fields(call)...)
		rig.Eventually(f.t, call+" has ended the old processes", func() bool {
			return !slices.ContainsFunc(f.Processes(), func(p rig.Process) bool { return slices.Contains(before, p) })
		})
	}
	f.Run("purge")
	f.AssertEmpty()
}

func TestFrozenSupervisor(t *testing.T) {
	f := newFrozenFixture(t)
	thaw := f.freeze("mirage-supervisor")
	calls := []string{"exec box -- true", "file read box /file", "stop box"}
	f.allFail(calls, "[timeout]", "supervisor does not answer", "mirage stop --force box")
	rig.Contains(t, f.Try("doctor").Stdout, "box is stuck")

	thaw()
	f.forcedCallsEndIt("mirage-supervisor")
}

func TestFrozenHypervisor(t *testing.T) {
	f := newFrozenFixture(t)
	thaw := f.freeze("qemu")
	calls := []string{
		"exec box -- true", "screenshot box -o " + f.Path("shot.png"), "pause box", "snapshot box", "stop box",
	}
	f.allFail(calls, "[timeout]", "hypervisor of box does not answer", "mirage stop --force box")
	rig.Contains(t, f.Try("doctor").Stdout, "mirage stop --force box")

	// None of the calls that failed takes effect later.
	thaw()
	f.Run("start", "box")
	rig.Equal(t, "snapshots", len(rig.Glob(t, f.Info("box").Dir+"/snapshots/*")), 1)

	f.Run("pause", "box")
	rig.Equal(t, "doctor blames a paused VM", strings.Contains(f.Try("doctor").Stdout, "VM box"), false)
	thaw = f.freeze("qemu")
	rig.Contains(t, f.Try("doctor").Stdout, "VM box", "mirage stop --force box")
	thaw()
	f.Run("stop", "--force", "box")
	f.forcedCallsEndIt("qemu")
}

func TestFrozenAgent(t *testing.T) {
	f := newFrozenFixture(t)
	f.Sh("box", "(sleep 0.5; kill -STOP $PPID; echo frozen >/dev/console) >/dev/null 2>&1 &")
	rig.Eventually(t, "the agent is frozen", func() bool {
		return strings.Contains(f.Run("logs", "box", "--source", "console"), "frozen")
	})
	f.allFail([]string{"exec box -- true", "file read box /file"}, "[agent_unreachable]", "mirage restart --force box")
	rig.Contains(t, f.Try("doctor").Stdout, "box has not answered")

	f.Run("restart", "--force", "box")
	rig.Equal(t, "the file", f.Sh("box", "cat /file"), "kept")
}
