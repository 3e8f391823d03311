package qemu

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// process is a running QEMU.
type process struct {
	cmd    *exec.Cmd
	stderr tail
	// exited is closed once err and stderr are final.
	exited chan struct{}
	err    error
}

// allocatorSettings returns a variable that tunes glibc's malloc. Other C libraries ignore it.
//
// One heap for all threads takes less memory than one for each. For a throw-away VM it also grows a huge
// page at a time, since page faults are a third of QEMU's start. A VM that stays does without that,
// because the kernel would in time fill the heap's unused parts too, which is over 10 MiB.
func allocatorSettings(spec hypervisor.Spec) string {
	const oneHeap = "GLIBC_TUNABLES=glibc.malloc.arena_max=1"
	if len(spec.Disks) > 0 && spec.Disks[0].Scratch {
		return oneHeap + ":glibc.malloc.hugetlb=1:glibc.malloc.top_pad=2097152"
	}
	return oneHeap
}

// spawn starts QEMU, with one more variable in its environment. Unless cores is empty, QEMU runs only on those.
func spawn(binary string, args []string, variable string, files []*os.File, cores []int) (*process, error) {
	cmd := exec.Command(binary, args...) //nolint:noctx // it outlives the context of its start
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Env = append(cmd.Environ(), variable)
	cmd.Stderr = &p.stderr
	cmd.ExtraFiles = files
	cmd.SysProcAttr = dieWithParent()
	started := make(chan error)
	go func() {
		// The kernel kills QEMU when the thread that started it ends, so that
		// thread must do nothing but wait for it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		if err := startOnCores(cmd, cores); err != nil {
			started <- err
			return
		}
		started <- nil
		p.err = cmd.Wait()
	}()
	return p, <-started
}

func (p *process) kill() { _ = p.cmd.Process.Kill() }

// signal returns what ended a process that has exited, or a negative number.
func (p *process) signal() syscall.Signal {
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal()
}

// rejectedState reports whether a process that has exited failed to load its saved state.
func (p *process) rejectedState() bool {
	if p.signal() == syscall.SIGABRT || p.signal() == syscall.SIGSEGV {
		return true
	}
	messages := []string{
		"load of migration failed",
		// KVM refused the saved registers. Some releases of QEMU misspell the word.
		"registers after init",
		"resisters after init",
	}
	stderr := p.stderr.String()
	return slices.ContainsFunc(messages, func(message string) bool {
		return strings.Contains(stderr, message)
	})
}

// lacksDevice reports whether a process that has exited was built or installed without a device.
func (p *process) lacksDevice() bool {
	return strings.Contains(p.stderr.String(), "is not a valid device model name")
}

// exitMessage says how a process that has exited ended, with the end of its stderr.
func (p *process) exitMessage() string {
	if stderr := p.stderr.String(); stderr != "" {
		return p.cmd.ProcessState.String() + ": " + stderr
	}
	return p.cmd.ProcessState.String()
}

const tailSize = 2048

// tail keeps the last tailSize bytes that are written to it. The bound is needed because a
// guest can make QEMU print warnings without end.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p[max(0, len(p)-tailSize):]...)
	t.kept = t.kept[max(0, len(t.kept)-tailSize):]
	return len(p), nil
}

func (t *tail) String() string { return strings.TrimSpace(strings.ToValidUTF8(string(t.kept), "")) }
