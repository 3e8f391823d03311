package qemu

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// process is a running QEMU.
type process struct {
	cmd    *exec.Cmd
	stderr tail
	// exited is closed once err and stderr are final.
	exited chan struct{}
	err    error
}

// allocatorSettings have glibc keep one heap, and grow it a huge page at a time. Otherwise
// page faults are a third of QEMU's start. With a heap for each thread, the huge pages would
// cost each VM 20 MiB more. Other C libraries ignore the variable.
const allocatorSettings = "GLIBC_TUNABLES=" +
	"glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1:glibc.malloc.top_pad=2097152"

// spawn starts QEMU. Unless cores is empty, QEMU runs only on those.
func spawn(binary string, args []string, files []*os.File, cores []int) (*process, error) {
	cmd := exec.Command(binary, args...) //nolint:noctx // it outlives the context of its start
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Env = append(cmd.Environ(), allocatorSettings)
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
