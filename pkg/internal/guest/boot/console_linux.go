package boot

import (
	"time"

	"golang.org/x/sys/unix"
)

const consoleTimeout = 2 * time.Second

// adoptConsole makes the console PID 1's standard files. The kernel has done so
// already unless the console's driver is a module, as that of a Mac's is. Go
// then starts on /dev/null, which is why the initramfs has one.
func adoptConsole() {
	var stderr unix.Stat_t
	devNull := unix.Mkdev(1, 3)
	if unix.Fstat(unix.Stderr, &stderr) != nil || stderr.Rdev != devNull {
		return
	}
	deadline := time.Now().Add(consoleTimeout)
	for time.Now().Before(deadline) {
		console, err := unix.Open("/dev/console", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			time.Sleep(time.Millisecond)
			continue
		}
		for fd := range 3 {
			_ = unix.Dup3(console, fd, 0) // the guest can do without a console
		}
		_ = unix.Close(console)
		return
	}
}
