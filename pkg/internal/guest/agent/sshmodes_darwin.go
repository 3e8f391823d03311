package agent

import "golang.org/x/sys/unix"

const (
	getTermios = unix.TIOCGETA
	setTermios = unix.TIOCSETA
	// disabledKey is _POSIX_VDISABLE.
	disabledKey = 0xff
)
