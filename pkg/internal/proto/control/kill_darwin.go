package control

import "golang.org/x/sys/unix"

// findSupervisor returns the process that listens on the socket, since macOS does not
// say who holds a lock. The kernel takes the connection even for a process that is stopped.
func findSupervisor(_, socket string) (pid int, found bool) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: socket}); err != nil {
		return 0, false
	}
	pid, err = unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	return pid, err == nil && pid > 1 && pid != unix.Getpid()
}
