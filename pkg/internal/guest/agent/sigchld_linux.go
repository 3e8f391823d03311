package agent

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// DiscardChildSignals has the kernel drop SIGCHLD, for which Go would run a handler at the end
// of each command. The agent learns of an exit by waiting for it. signal.Ignore would not do,
// because the kernel then drops the exit status too.
func DiscardChildSignals() {
	// This is the kernel's struct sigaction. Zeros stand for the default action.
	var action struct{ handler, flags, restorer, mask uint64 }
	// If it fails, the handler stays, which does no harm.
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION,
		uintptr(unix.SIGCHLD), uintptr(unsafe.Pointer(&action)), 0, unsafe.Sizeof(action.mask), 0, 0)
}
