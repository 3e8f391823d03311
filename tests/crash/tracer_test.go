//go:build linux

package crash_test

import (
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// A tracer may be given a thread from which another test has started a command.
func TestTracerLeavesOtherChildrenAlone(t *testing.T) {
	t.Parallel()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	bystander := exec.CommandContext(t.Context(), "true")
	rig.Must(t, bystander.Start())
	traced := exec.CommandContext(t.Context(), "sh", "-c", "sleep 0.2; exit 3")
	traced.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	rig.Must(t, traced.Start())

	tr := &tracer{t: t, pid: traced.Process.Pid}
	rig.Equal(t, "the status of the followed process", tr.follow().ExitStatus(), 3)
	rig.Must(t, bystander.Wait())
}
