package fileserver

import "golang.org/x/sys/unix"

const openToSearch = unix.O_RDONLY

func chmodAt(at place, mode uint32) error {
	return unix.Fchmodat(at.dir, at.name, mode, unix.AT_SYMLINK_NOFOLLOW)
}

// setTimes keeps microseconds: x/sys has no futimens for macOS.
func setTimes(fd int, times []unix.Timespec) error {
	accessed := unix.NsecToTimeval(times[0].Nano())
	modified := unix.NsecToTimeval(times[1].Nano())
	return unix.Futimes(fd, []unix.Timeval{accessed, modified})
}
