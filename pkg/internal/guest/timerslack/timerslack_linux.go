package timerslack

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	loose = 4 * time.Millisecond
	// usual is the kernel's default.
	usual = 50 * time.Microsecond
)

// Loosen lets the timers of this process fire a little late. It needs /proc and
// root, and without them changes nothing.
func Loosen() {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		path := "/proc/" + thread.Name() + "/timerslack_ns"
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		_, _ = unix.Write(fd, strconv.AppendInt(nil, int64(loose), 10))
		_ = unix.Close(fd)
	}
}

// Tighten gives the usual timers to the programs that this goroutine starts
// until it calls restore.
func Tighten() (restore func()) {
	runtime.LockOSThread()
	setThreadSlack(usual)
	return func() {
		setThreadSlack(loose)
		runtime.UnlockOSThread()
	}
}

func setThreadSlack(slack time.Duration) {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // It cannot fail.
}
