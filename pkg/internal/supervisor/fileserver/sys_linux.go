package fileserver

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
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

const errNoXattr = unix.ENODATA

func renameAt(from, to place, flags uint32) error {
	var how uint
	if flags&remotefs.Exclusive != 0 {
		how |= unix.RENAME_NOREPLACE
	}
	if flags&remotefs.Exchange != 0 {
		how |= unix.RENAME_EXCHANGE
	}
	return unix.Renameat2(from.dir, from.name, to.dir, to.name, how)
}

func allocate(fd int, mode uint32, offset, length int64) error {
	const known = unix.FALLOC_FL_KEEP_SIZE | unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_ZERO_RANGE
	if mode&^known != 0 {
		return unix.ENOTSUP
	}
	return unix.Fallocate(fd, mode, offset, length)
}

// openTemporary makes a file without a name on the file system of a folder.
func openTemporary(folder place) (int, error) {
	flags := unix.O_TMPFILE | unix.O_RDWR | unix.O_NOFOLLOW | unix.O_CLOEXEC
	return unix.Openat(folder.dir, folder.name, flags, ownerReadWrite)
}

func linkOpenFile(fd int, to place) error {
	return unix.Linkat(unix.AT_FDCWD, procPath(fd), to.dir, to.name, unix.AT_SYMLINK_FOLLOW)
}

// The commands of fcntl for locks that belong to a descriptor, and not to the process.
const (
	getRecordLock = unix.F_OFD_GETLK
	setRecordLock = unix.F_OFD_SETLK
)

// ignoresCase reports whether a folder takes a name in any letter case.
func ignoresCase(folder int) bool {
	const casefold = 0x40000000 // FS_CASEFOLD_FL
	var disk unix.Statfs_t
	if unix.Fstatfs(folder, &disk) == nil &&
		(disk.Type == unix.MSDOS_SUPER_MAGIC || disk.Type == unix.EXFAT_SUPER_MAGIC) {
		return true
	}
	flags, err := unix.IoctlGetUint32(folder, unix.FS_IOC_GETFLAGS)
	return err == nil && flags&casefold != 0
}
