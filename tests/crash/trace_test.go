//go:build linux

package crash_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/tests/rig"
)

// fault is what befalls a traced process at one of its steps.
type fault string

const (
	kill      fault = "killed"
	killChild fault = "hypervisor killed"
	diskFull  fault = "disk full"
)

// tracer follows every thread of one process and strikes at one moment.
type tracer struct {
	t     *testing.T
	pid   int
	fault fault
	at    moment
	// left counts down the calls until that moment.
	left int
	// failing is the thread whose call is being made to fail.
	failing int
	// leaving has the tracer let go of the process.
	leaving atomic.Bool
}

const traceOptions = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE

// follow returns when the process has ended or, with leaving, at its next stop.
// The end of the calling thread then detaches it.
//
// The process must lead its process group. Waiting for that group alone spares the commands
// that other tests started from this thread before it became the tracer's.
func (tr *tracer) follow() (exit unix.WaitStatus) {
	for {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-tr.pid, &status, unix.WALL|unix.WNOTHREAD, nil)
		signal := 0
		switch {
		case err == unix.EINTR: //nolint:errorlint // a bare errno
			continue
		case err != nil, thread == tr.pid && !status.Stopped():
			return status
		case !status.Stopped():
			continue
		case status.StopSignal() == unix.SIGTRAP|0x80:
			tr.atCall(thread)
		case status.StopSignal() != unix.SIGTRAP && status.StopSignal() != unix.SIGSTOP:
			signal = int(status.StopSignal())
		}
		_ = unix.PtraceSyscall(thread, signal) // fails if the thread has been killed
		if tr.leaving.Load() {
			return status
		}
	}
}

func (tr *tracer) atCall(thread int) {
	var regs unix.PtraceRegs
	if unix.PtraceGetRegs(thread, &regs) != nil {
		return
	}
	errno := func(e syscall.Errno) uint64 { return -uint64(e) }
	if thread == tr.failing {
		regs.Rax = errno(unix.ENOSPC)
		tr.failing = 0
		_ = unix.PtraceSetRegs(thread, &regs)
		return
	}
	// The kernel puts ENOSYS in this register as a call begins.
	entering := regs.Rax == errno(unix.ENOSYS)
	if !entering || !tr.at.counts(thread, &regs) || tr.leaving.Load() {
		return
	}
	tr.left--
	if tr.left != 0 {
		return
	}
	switch tr.fault {
	case kill:
		_ = unix.Kill(tr.pid, unix.SIGKILL)
	case killChild:
		for _, list := range rig.Glob(tr.t, fmt.Sprintf("/proc/%d/task/*/children", tr.pid)) {
			children, _ := os.ReadFile(list)
			for child := range strings.FieldsSeq(string(children)) {
				pid, _ := strconv.Atoi(child)
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	case diskFull:
		regs.Orig_rax = ^uint64(0) // no such call, so the kernel skips it
		tr.failing = thread
		_ = unix.PtraceSetRegs(thread, &regs)
	}
}

// Go never ends the main thread, so a tracer that ran on it would never let go.
func init() { runtime.LockOSThread() }

// onOwnThread runs a tracer on a thread that ends with it.
func onOwnThread(trace func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		trace()
	}()
	return done
}

// interrupt runs a command with a fault at one moment. It reports whether the
// command got that far, and its stderr if it failed.
func interrupt(t *testing.T, cmd *exec.Cmd, fault fault, at moment) (struck bool, stderr string) {
	t.Helper()
	log, err := os.CreateTemp(t.TempDir(), "")
	rig.Must(t, err)
	defer log.Close()
	tr := &tracer{t: t, fault: fault, at: at, left: at.nth}
	var exit unix.WaitStatus
	<-onOwnThread(func() {
		tr.pid, err = syscall.ForkExec(cmd.Path, cmd.Args, &syscall.ProcAttr{
			Env:   cmd.Env,
			Files: []uintptr{log.Fd(), log.Fd(), log.Fd()},
			Sys:   &syscall.SysProcAttr{Ptrace: true, Setpgid: true},
		})
		if err != nil {
			return
		}
		_, err = unix.Wait4(tr.pid, nil, 0, nil) // it stops as its program begins
		if err != nil {
			return
		}
		err = errors.Join(unix.PtraceSetOptions(tr.pid, traceOptions), unix.PtraceSyscall(tr.pid, 0))
		exit = tr.follow()
	})
	rig.Must(t, err)
	if exit.ExitStatus() != 0 {
		output, err := os.ReadFile(log.Name())
		rig.Must(t, err)
		stderr = string(output)
		if tr.left > 0 {
			t.Fatalf("%q failed by itself: %s", cmd.Args, stderr)
		}
	}
	return tr.left <= 0, stderr
}

// interruptRunning is interrupt for a process that is already running. It is traced while act runs.
func interruptRunning(t *testing.T, pid int, fault fault, at moment, act func()) (struck bool) {
	t.Helper()
	tr := &tracer{t: t, pid: pid, fault: fault, at: at, left: at.nth}
	tr.followDuring(act)
	return tr.left <= 0
}

// countSteps returns how many steps a running process takes while act runs.
func countSteps(t *testing.T, pid int, act func()) int {
	t.Helper()
	tr := &tracer{t: t, pid: pid, at: atStep(math.MaxInt), left: math.MaxInt}
	tr.followDuring(act)
	return math.MaxInt - tr.left
}

func (tr *tracer) followDuring(act func()) {
	t, pid := tr.t, tr.pid
	t.Helper()
	attached := make(chan error)
	done := onOwnThread(func() {
		err := attach(t, pid)
		attached <- err
		if err == nil {
			tr.follow()
		}
	})
	rig.Must(t, <-attached)
	act()
	tr.leaving.Store(true)
	_ = unix.Kill(pid, unix.SIGURG) // Go ignores it, and it wakes the tracer
	<-done
	rig.Eventually(t, "the tracer has let go", func() bool { return !isTraced(t, pid) })
}

func isTraced(t *testing.T, pid int) bool {
	return slices.ContainsFunc(rig.Glob(t, fmt.Sprintf("/proc/%d/task/*/status", pid)), func(path string) bool {
		status, err := os.ReadFile(path)
		return err == nil && !strings.Contains(string(status), "TracerPid:\t0\n")
	})
}

// attach seizes every thread, those that appear meanwhile too.
func attach(t *testing.T, pid int) error {
	for seized := true; seized; {
		seized = false
		for _, dir := range rig.Glob(t, fmt.Sprintf("/proc/%d/task/*", pid)) {
			thread, _ := strconv.Atoi(filepath.Base(dir))
			_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(thread), 0, traceOptions, 0, 0)
			if errno == 0 {
				seized = true
				if err := unix.PtraceInterrupt(thread); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
