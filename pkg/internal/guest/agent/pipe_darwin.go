package agent

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// rawPipe returns a pipe that no program inherits unasked. That takes macOS two steps, so no
// program may start between them.
func rawPipe() (read, write rawFile, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var fds [2]int
	if err := unix.Pipe(fds[:]); err != nil {
		return noFile, noFile, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return rawFile(fds[0]), rawFile(fds[1]), nil
}

// enlargePipe leaves the pipe as it is, since macOS chooses the size by itself.
func enlargePipe(rawFile) {}
