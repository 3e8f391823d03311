package fileserver

import (
	"errors"

	"golang.org/x/sys/unix"
)

// linuxErrno returns the number that a Linux guest has for an error. Linux and macOS use the
// same numbers up to ERANGE, except for EAGAIN and EDEADLK.
func linuxErrno(err error) uint32 {
	errno, _ := errors.AsType[unix.Errno](err)
	if errno == unix.EOPNOTSUPP {
		errno = unix.ENOTSUP // They are one only on Linux.
	}
	switch errno {
	case unix.EDEADLK:
		return 35
	case unix.EOVERFLOW:
		return 75
	case unix.EAGAIN:
		return 11
	case unix.ENAMETOOLONG:
		return 36
	case unix.ENOTEMPTY:
		return 39
	case unix.ELOOP:
		return 40
	case unix.EILSEQ:
		return 84
	case errNoXattr:
		return 61
	case unix.ENOLCK:
		return 37
	case unix.ENOTSUP:
		return 95
	case unix.ESTALE:
		return 116
	case unix.EDQUOT:
		return 122
	}
	if errno == 0 || errno > unix.ERANGE {
		return uint32(unix.EIO)
	}
	return uint32(errno)
}
