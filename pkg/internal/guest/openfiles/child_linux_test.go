package openfiles

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

const roleVariable = "OPENFILES_TEST_ROLE"

// TestMain runs the tests in a PID namespace, where they see only their own processes.
func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "tests":
		os.Exit(m.Run())
	case "child":
		obey(os.Args[1])
	default:
		args := append([]string{"--map-root-user", "--pid", "--fork", "--mount-proc"}, os.Args...)
		cmd := exec.CommandContext(context.Background(), "unshare", args...)
		cmd.Env = append(os.Environ(), roleVariable+"=tests")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
}

// obey is a child's program. It does with a file what each line of its input says.
func obey(path string) {
	runtime.LockOSThread()
	var fd int
	var mapping []byte
	var heir *os.Process
	fmt.Println(unix.Gettid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var err error
		switch step := lines.Text(); step {
		case "open":
			fd, err = unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
		case "open-read":
			fd, err = unix.Open(path, unix.O_RDONLY, 0)
		case "open-write":
			fd, err = unix.Open(path, unix.O_WRONLY, 0)
		case "open-path":
			fd, err = unix.Open(path, unix.O_PATH, 0)
		case "close":
			err = unix.Close(fd)
		case "dup":
			_, err = unix.Dup(fd)
		case "map-shared":
			mapping, err = unix.Mmap(fd, 0, 1, unix.PROT_WRITE, unix.MAP_SHARED)
		case "map-private":
			mapping, err = unix.Mmap(fd, 0, 1, unix.PROT_WRITE, unix.MAP_PRIVATE)
		case "unmap":
			err = unix.Munmap(mapping)
		case "watch":
			fd, _ = unix.InotifyInit()
			_, err = unix.InotifyAddWatch(fd, path, unix.IN_MODIFY)
		case "fork":
			heir, err = startHeir(fd)
		case "end-heir":
			_ = heir.Kill()
			_, err = heir.Wait()
		default:
			err = lock(fd, step)
		}
		fmt.Println(err == nil)
	}
}

// startHeir starts a process that inherits a descriptor.
func startHeir(fd int) (*os.Process, error) {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(duplicate), "inherited")
	defer file.Close()
	cmd := exec.CommandContext(context.Background(), "sleep", "600")
	cmd.Stdin = file
	err = cmd.Start()
	return cmd.Process, err
}

func lock(fd int, kind string) error {
	whole := &unix.Flock_t{Type: unix.F_WRLCK}
	switch kind {
	case "flock":
		return unix.Flock(fd, unix.LOCK_EX)
	case "ofd":
		return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLKW, whole)
	case "posix":
		return unix.FcntlFlock(uintptr(fd), unix.F_SETLKW, whole)
	}
	return unix.EINVAL
}

type child struct {
	t       *testing.T
	cmd     *exec.Cmd
	thread  int
	steps   io.Writer
	answers io.Reader
}

func startChild(t *testing.T, path string) *child {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], path)
	cmd.Env = append(os.Environ(), roleVariable+"=child")
	steps, err := cmd.StdinPipe()
	must(t, err)
	answers, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	c := &child{t: t, cmd: cmd, steps: steps, answers: answers}
	_, err = fmt.Fscanln(answers, &c.thread)
	must(t, err)
	return c
}

func (c *child) do(steps ...string) {
	c.t.Helper()
	for _, step := range steps {
		if step == "exit" {
			c.becomeZombie()
			continue
		}
		fmt.Fprintln(c.steps, step)
		c.finish(step)
	}
}

func (c *child) finish(step string) {
	c.t.Helper()
	var isDone bool
	_, err := fmt.Fscanln(c.answers, &isDone)
	if err != nil || !isDone {
		c.t.Fatalf("the child failed to %s: %v", step, err)
	}
}

func (c *child) becomeZombie() {
	must(c.t, c.cmd.Process.Kill())
	must(c.t, unix.Waitid(unix.P_PID, c.cmd.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil))
}

func newFile(t *testing.T) (string, fileID) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte("text"), 0o600))
	return path, idOf(t, path)
}

func idOf(t *testing.T, path string) fileID {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	return fileID{stat.Dev, stat.Ino}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
