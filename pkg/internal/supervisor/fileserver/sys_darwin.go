package fileserver

import (
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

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

const errNoXattr = unix.ENOATTR

func renameAt(from, to place, flags uint32) error {
	var how uint32
	if flags&remotefs.Exclusive != 0 {
		how |= unix.RENAME_EXCL
	}
	if flags&remotefs.Exchange != 0 {
		how |= unix.RENAME_SWAP
	}
	if how == 0 {
		return unix.Renameat(from.dir, from.name, to.dir, to.name)
	}
	return unix.RenameatxNp(from.dir, from.name, to.dir, to.name, how)
}

// allocate takes only the modes of Linux that reserve room. macOS cannot zero a range.
func allocate(fd int, mode uint32, offset, length int64) error {
	const keepSize = 1
	if mode&^keepSize != 0 {
		return unix.ENOTSUP
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	end := offset + length
	if end <= stat.Size {
		return nil
	}
	more := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: end - stat.Size}
	if err := unix.FcntlFstore(uintptr(fd), unix.F_PREALLOCATE, &more); err != nil || mode == keepSize {
		return err
	}
	return unix.Ftruncate(fd, end)
}

// macOS has no files without a name that can be given one.
func openTemporary(place) (int, error) { return -1, unix.ENOTSUP }

func linkOpenFile(int, place) error { return unix.ENOTSUP }

// The commands of fcntl for locks that belong to a descriptor, and not to the process.
// These are F_OFD_GETLK and F_OFD_SETLK of sys/fcntl.h, which x/sys lacks.
const (
	getRecordLock = 92
	setRecordLock = 90
)

// ignoresCase reports whether a folder takes other spellings of a name. Even a Mac's disk
// that heeds letter case takes an accent in either Unicode form.
func ignoresCase(int) bool { return true }
