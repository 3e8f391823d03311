package blockingconn

import (
	"math"
	"syscall"
	"unsafe"
)

// blockSignals blocks every signal for the calling thread, until restore is called.
func blockSignals() (restore func()) {
	var before uint32
	all := uint32(math.MaxUint32)
	if !setSignalMask(&all, &before) {
		return func() {}
	}
	return func() { setSignalMask(&before, nil) }
}

// setSignalMask is pthread_sigmask, which package unix lacks on macOS.
func setSignalMask(mask, before *uint32) (ok bool) {
	const sigSetMask = 3
	_, _, errno := syscall.RawSyscall(syscall.SYS___PTHREAD_SIGMASK,
		sigSetMask, uintptr(unsafe.Pointer(mask)), uintptr(unsafe.Pointer(before)))
	return errno == 0
}
