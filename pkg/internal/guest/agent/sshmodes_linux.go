package agent

import "golang.org/x/sys/unix"

const (
	getTermios = unix.TCGETS
	setTermios = unix.TCSETS
	// disabledKey is _POSIX_VDISABLE.
	disabledKey = 0
)
