//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// processCalls concern the probe itself, its tasks and its child. exit and kill give no answer.
var processCalls = map[string]call{
	"chdir":  action(func(w words) error { return unix.Chdir(w[0]) }),
	"getcwd": func(words) (string, error) { return unix.Getwd() },
	"umask":  action(func(w words) error { unix.Umask(int(w.number(0))); return nil }),
	"become": action(become),
	"exit":   action(func(words) error { os.Exit(0); return nil }),
	"kill":   action(func(words) error { return unix.Kill(os.Getpid(), unix.SIGKILL) }),

	"blocked":   action(func(w words) error { return tasks[w[0]].awaitBlocked() }),
	"interrupt": action(func(w words) error { return tasks[w[0]].interrupt() }),
	"finish":    func(w words) (string, error) { return tasks[w[0]].finish() },

	"spawn": action(spawn),
	"reap":  action(reap),
}

// become takes a user and a group, by number.
func become(w words) error {
	if err := syscall.Setgroups(nil); err != nil {
		return err
	}
	if err := syscall.Setgid(int(w.number(1))); err != nil {
		return err
	}
	return syscall.Setuid(int(w.number(0)))
}

// task is a thread that makes calls which may block.
type task struct {
	thread  int
	answers chan string
}

var tasks = map[string]task{}

// begin takes a name for a task, and calls with ";" between them. finish gives their answers.
func begin(w words) (string, error) {
	thread := make(chan int)
	answers := make(chan string, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread <- unix.Gettid()
		var all []string
		for line := range strings.SplitSeq(strings.Join(w[1:], " "), ";") {
			all = append(all, answer(line))
		}
		answers <- strings.Join(all, "; ")
	}()
	tasks[w[0]] = task{<-thread, answers}
	return "", nil
}

func (t task) finish() (string, error) {
	select {
	case answers := <-t.answers:
		return answers, nil
	case <-time.After(waitLimit):
		return "", errors.New("it still waits")
	}
}

// awaitBlocked returns once the task sleeps in a call that takes a lock.
func (t task) awaitBlocked() error {
	for len(t.answers) == 0 {
		state, err := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/syscall", t.thread))
		if err != nil {
			return err
		}
		number, _, _ := strings.Cut(string(state), " ")
		if number == strconv.Itoa(unix.SYS_FLOCK) || number == strconv.Itoa(unix.SYS_FCNTL) {
			return nil
		}
		time.Sleep(time.Millisecond)
	}
	return errors.New("it did not wait")
}

// interrupt sends the task a signal whose handler, unlike Go's own, does not restart its call.
func (t task) interrupt() error {
	const restartFlag = 0x10000000
	signal.Notify(make(chan os.Signal, 1), unix.SIGUSR1)
	var handling sigaction
	if err := swapSigaction(nil, &handling); err != nil {
		return err
	}
	handling.flags &^= restartFlag
	if err := swapSigaction(&handling, nil); err != nil {
		return err
	}
	return unix.Tgkill(os.Getpid(), t.thread, unix.SIGUSR1)
}

// sigaction is the kernel's struct, of which only the flags matter here.
type sigaction struct{ _, flags, _, _ uint64 }

func swapSigaction(next, previous *sigaction) error {
	const maskSize = 8
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGUSR1),
		uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(previous)), maskSize, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// The child runs until its input is closed.
var (
	child      *exec.Cmd
	childInput io.Closer
)

// spawn starts a child that inherits the named descriptors.
func spawn(w words) error {
	for i := range w {
		if _, err := unix.FcntlInt(uintptr(w[i:].fd()), unix.F_SETFD, 0); err != nil {
			return err
		}
	}
	child = exec.Command("cat") //nolint:noctx // it ends with this process
	var err error
	childInput, err = child.StdinPipe()
	if err != nil {
		return err
	}
	return child.Start()
}

func reap(words) error {
	if err := childInput.Close(); err != nil {
		return err
	}
	return child.Wait()
}
