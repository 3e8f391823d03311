package archive

import (
	"archive/tar"
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// arrival is a whole file or link in an existing folder. It still has its partial name.
type arrival struct {
	dir           *folder
	entry         *tar.Header
	partial, name string
	// fd is the open file, or noFile for a link.
	fd int
}

const noFile = -1

// publish gives an arrival its name, in the place of whatever has it.
func (u *unpacker) publish(a arrival) error {
	var old unix.Stat_t
	if unix.Fstatat(a.dir.fd, a.name, &old, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return a.rename()
	}
	if a.dir.written[inodeOf(&old)] {
		return unix.EEXIST
	}
	kind := old.Mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFLNK {
		return a.rename()
	}
	path := filepath.Join(u.landing, a.entry.Name)
	if u.target.BeforeReplace != nil {
		if err := u.target.BeforeReplace(path); err != nil {
			return err
		}
	}
	if err := inheritOwner(&old, a.chown); err != nil {
		return err
	}
	if kind != unix.S_IFREG || a.fd == noFile {
		return a.rename()
	}
	if err := inheritAttributes(a.fd, path); err != nil {
		return err
	}
	return u.replaceFile(a, &old)
}

// replaceFile puts an arrival in the place of a regular file. A rename is atomic, so it is
// used unless the old file's other hard links have to get the content too.
func (u *unpacker) replaceFile(a arrival, old *unix.Stat_t) error {
	if !u.target.KeepsHardLinks {
		return a.rename()
	}
	if old.Nlink == 1 {
		// A file that is a mount point cannot lose its name.
		if err := a.rename(); !errors.Is(err, unix.EBUSY) {
			return err
		}
		return u.overwrite(a, old)
	}
	err := u.overwrite(a, old)
	if errors.Is(err, errOtherContent) {
		return a.rename()
	}
	if errors.Is(err, unix.ETXTBSY) || errors.Is(err, unix.EACCES) {
		u.report.Skip(a.entry.Name, skipOtherLinks)
		return a.rename()
	}
	return err
}

func (a arrival) rename() error {
	var stat unix.Stat_t
	if err := unix.Fstatat(a.dir.fd, a.partial, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if err := unix.Renameat(a.dir.fd, a.partial, a.dir.fd, a.name); err != nil {
		return err
	}
	a.dir.written[inodeOf(&stat)] = true
	return nil
}

func (a arrival) chown(uid, gid int) error {
	return unix.Fchownat(a.dir.fd, a.partial, uid, gid, unix.AT_SYMLINK_NOFOLLOW)
}

// inheritOwner gives a new file the old file's owner and group. Only root can give a file away,
// so it falls back on the group alone, and then on neither.
func inheritOwner(old *unix.Stat_t, chown func(uid, gid int) error) error {
	const sameUser = -1
	for _, uid := range []int{int(old.Uid), sameUser} {
		err := chown(uid, int(old.Gid))
		refused := errors.Is(err, unix.EPERM) ||
			errors.Is(err, unix.EINVAL) ||
			errors.Is(err, errors.ErrUnsupported)
		if !refused {
			return err
		}
	}
	return nil
}

// errOtherContent says that the copy has two contents for two names of one file.
var errOtherContent = errors.New("the file has been written under another name")

// overwrite moves an arrival's content, mode and time into the file that has its name, so
// that the file's other names show them too.
func (u *unpacker) overwrite(a arrival, old *unix.Stat_t) error {
	source, err := duplicate(a.fd, a.partial)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	present, err := a.openOld(unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer present.Close()

	if !hostfs.SameContent(source, present) {
		if u.overwritten[inodeOf(old)] {
			return errOtherContent
		}
		growth := hostfs.Allocated(info) - old.Blocks*512
		if err := a.copyOverOld(source, growth); err != nil {
			return err
		}
	}
	u.overwritten[inodeOf(old)] = true
	if err := present.Chmod(info.Mode()); err != nil {
		return err
	}
	if err := a.dir.setTime(a.name, a.entry); err != nil {
		return err
	}
	return unix.Unlinkat(a.dir.fd, a.partial, 0)
}

// copyOverOld looks for room first, since a full disk would cost both contents.
func (a arrival) copyOverOld(source *os.File, growth int64) error {
	file, err := a.openOld(unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &disk); err != nil {
		return err
	}
	if disk.Blocks > 0 && growth > 0 && uint64(growth) > disk.Bfree*uint64(disk.Bsize) {
		return unix.ENOSPC
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	// It is not cancelled, since the old content is gone by now.
	if err := hostfs.CopyContent(context.Background(), file, source); err != nil {
		return err
	}
	return file.Close()
}

func (a arrival) openOld(access int) (*os.File, error) {
	fd, err := unix.Openat(a.dir.fd, a.name, access|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), a.name), nil
}

// duplicate returns a file that can be closed apart from fd.
func duplicate(fd int, name string) (*os.File, error) {
	other, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(other), name), nil
}
