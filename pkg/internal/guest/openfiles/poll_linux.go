package openfiles

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// isReadable reports whether a file has something to read, and does not read it.
func isReadable(file *os.File) bool {
	conn, err := file.SyscallConn()
	if err != nil {
		return false
	}
	readable := false
	_ = conn.Control(func(fd uintptr) { readable = pollOnce(fd) })
	return readable
}

// waitReadable waits in Go's poller until isReadable. It fails if the file is closed.
func waitReadable(file *os.File) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Read(pollOnce)
}

func pollOnce(fd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}
