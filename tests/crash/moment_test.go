//go:build linux

package crash_test

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// moment is when a fault strikes: at the nth system call that counts.
type moment struct {
	counts func(thread int, call *unix.PtraceRegs) bool
	nth    int
}

// atStep counts the system calls that commit something, and could find the disk full.
func atStep(step int) moment {
	isStep := func(_ int, call *unix.PtraceRegs) bool {
		switch call.Orig_rax {
		case unix.SYS_MKDIRAT, unix.SYS_LINKAT, unix.SYS_SYMLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_FSYNC:
			return true
		}
		return false
	}
	return moment{counts: isStep, nth: step}
}

// atFirst is the first call of a kind on a file whose path contains part.
func atFirst(number uint64, part string) moment {
	matches := func(thread int, call *unix.PtraceRegs) bool {
		return call.Orig_rax == number && strings.Contains(targetOf(thread, call), part)
	}
	return moment{counts: matches, nth: 1}
}

// targetOf returns the path of the file that a call changes or makes.
func targetOf(thread int, call *unix.PtraceRegs) string {
	switch call.Orig_rax {
	case unix.SYS_LINKAT, unix.SYS_RENAMEAT:
		return stringAt(thread, call.R10)
	case unix.SYS_UTIMENSAT:
		return stringAt(thread, call.Rsi)
	default:
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, call.Rdi))
		return path
	}
}

func stringAt(thread int, address uint64) string {
	buffer := make([]byte, 512)
	// The read ends early at the end of a mapping, which is after the end of the string.
	_, _ = unix.PtracePeekData(thread, uintptr(address), buffer)
	return unix.ByteSliceToString(buffer)
}
