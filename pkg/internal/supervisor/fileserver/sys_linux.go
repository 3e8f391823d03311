package fileserver

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// openToSearch opens a folder only to look up names in it, which needs no right to list it.
const openToSearch = unix.O_PATH

// chmodAt changes a mode without following a link, which fchmodat can only do
// from Linux 6.6 on.
func chmodAt(at place, mode uint32) error {
	fd, err := unix.Openat(at.dir, at.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if isSymlink(&stat) {
		return unix.ENOTSUP
	}
	return unix.Chmod(procPath(fd), mode)
}

func setTimes(fd int, times []unix.Timespec) error { return unix.UtimesNano(procPath(fd), times) }

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
