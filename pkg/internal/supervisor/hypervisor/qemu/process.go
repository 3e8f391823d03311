package qemu

import (
	"io"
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

// spawn starts QEMU. Unless cores is empty, QEMU runs only on those.
func spawn(binary string, args []string, files []*os.File, cores []int) (*process, error) {
	p := &process{cmd: exec.Command(binary, args...), exited: make(chan struct{})} //nolint:noctx // it outlives the context of its start
	p.cmd.Stderr, p.cmd.ExtraFiles, p.cmd.SysProcAttr = &p.stderr, files, dieWithParent()
	started := make(chan error)
	go func() {
		// The kernel kills QEMU when the thread that started it ends, so that
		// thread must do nothing but wait for it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := startOnCores(p.cmd, cores)
		started <- err
		if err == nil {
			p.err = p.cmd.Wait()
		}
	}()
	return p, <-started
}

// signal returns what ended a process that has exited, or a negative number.
func (p *process) signal() syscall.Signal {
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal()
}

// rejectedState reports whether a process that has exited choked on saved state.
func (p *process) rejectedState() bool {
	if p.signal() == syscall.SIGABRT || p.signal() == syscall.SIGSEGV {
		return true
	}
	complaints := []string{
		"load of migration failed",
		// KVM refused the saved registers. Some releases of QEMU misspell the word.
		"registers after init",
		"resisters after init",
	}
	words := p.stderr.String()
	return slices.ContainsFunc(complaints, func(complaint string) bool { return strings.Contains(words, complaint) })
}

// lacksDevice reports whether a process that has exited was built or installed without a device.
func (p *process) lacksDevice() bool {
	return strings.Contains(p.stderr.String(), "is not a valid device model name")
}

// obituary says how a process that has exited ended, with its last words.
func (p *process) obituary() string {
	if words := p.stderr.String(); words != "" {
		return p.cmd.ProcessState.String() + ": " + words
	}
	return p.cmd.ProcessState.String()
}

const tailSize = 2048

// tail keeps the end of what is written to it. A guest can make QEMU complain
// without end.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p[max(0, len(p)-tailSize):]...)
	t.kept = t.kept[max(0, len(t.kept)-tailSize):]
	return len(p), nil
}

func (t *tail) String() string { return strings.TrimSpace(strings.ToValidUTF8(string(t.kept), "")) }

// closers are closed together.
type closers []io.Closer

func (all *closers) close() {
	for _, closer := range *all {
		_ = closer.Close()
	}
}
