package agent

import "golang.org/x/sys/unix"

// rawPipe returns a pipe that no program inherits unasked.
func rawPipe() (read, write rawFile, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return noFile, noFile, err
	}
	return rawFile(fds[0]), rawFile(fds[1]), nil
}

// enlargePipe lets the two ends of a pipe take turns less often. If it fails, the pipe still works.
func enlargePipe(pipe rawFile) { _, _ = unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, maxPipeSize) }
