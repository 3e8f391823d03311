package openfiles

import (
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A thread that has sent a request may not have gone to sleep yet. We give it some time.
const (
	firstSleepWait = 50 * time.Microsecond
	lastSleepWait  = 200 * time.Millisecond
)

// lockCall has the first arguments of flock(2) or fcntl(2).
type lockCall struct{ fd, command int }

// readLockCall returns the arguments of the system call that a thread waits in.
func readLockCall(thread int) (lockCall, bool) {
	path := procPath(thread, "syscall")
	text := readText(path)
	for wait := firstSleepWait; text == "running\n" && wait <= lastSleepWait; wait *= 2 {
		time.Sleep(wait)
		text = readText(path)
	}
	return parseLockCall(text)
}

// parseLockCall ignores the call's number, which differs for 32-bit programs.
func parseLockCall(text string) (lockCall, bool) {
	const fieldCount = 9 // the number, six arguments, the stack and the instruction
	fields := strings.Fields(text)
	if len(fields) != fieldCount {
		return lockCall{}, false
	}
	fd, err := strconv.ParseUint(fields[1], 0, 64)
	if err != nil {
		return lockCall{}, false
	}
	command, err := strconv.ParseUint(fields[2], 0, 64)
	if err != nil {
		return lockCall{}, false
	}
	// The kernel ignores the upper half of both registers.
	return lockCall{fd: int(uint32(fd)), command: int(uint32(command))}, true
}

func (c lockCall) isOFD() bool {
	return c.command == unix.F_OFD_GETLK || c.command == unix.F_OFD_SETLK || c.command == unix.F_OFD_SETLKW
}
