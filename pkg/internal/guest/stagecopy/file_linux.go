package stagecopy

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
)

// addFile makes anything but a folder.
func (w *writer) addFile(location string, entry *copysource.Entry, fill filler) error {
	if entry.SameAs != "" {
		return w.addHardLink(location, entry)
	}
	if entry.Type() == unix.S_IFREG {
		return w.replace(location, func(folder int, name string) error {
			return w.createRegular(path.Dir(location), folder, name, entry, fill)
		})
	}
	return w.replace(location, func(folder int, name string) error {
		var err error
		if entry.Type() == unix.S_IFLNK {
			err = unix.Symlinkat(entry.Target, folder, name)
		} else {
			err = unix.Mknodat(folder, name, entry.Type(), int(unix.Mkdev(entry.Major, entry.Minor)))
		}
		if err != nil {
			return err
		}
		return w.setAttributes(folder, name, entry)
	})
}

func (w *writer) addHardLink(location string, entry *copysource.Entry) error {
	original, err := w.locate(entry.SameAs)
	// tar makes a file that it is given twice a link to itself.
	if err != nil || original == location {
		return err
	}
	borrowed, originalName, err := w.root.Parent(original)
	if err != nil {
		return err
	}
	originalFolder, err := unix.FcntlInt(uintptr(borrowed), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(originalFolder)
	err = w.replace(location, func(folder int, name string) error {
		return unix.Linkat(originalFolder, originalName, folder, name, 0)
	})
	if errors.Is(err, unix.ENOENT) {
		return errdefs.New(api.CodeInvalidArgument,
			"%.200q is a hard link to %.200q, which the archive lacks", entry.Path, entry.SameAs).
			WithHint("Make the archive again.")
	}
	return err
}

// newFile says which owner and permissions a file got when it was created. They depend on the
// umask and on the folder, so the next that is created alike gets the same.
type newFile struct {
	dir        string
	asked, got uint32
	owner      Owner
}

func (w *writer) createRegular(dir string, folder int, name string, entry *copysource.Entry, fill filler) error {
	owner, permissions := w.attributesOf(entry)
	asked := permissions & 0o777
	fd, err := unix.Openat(folder, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, asked)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if w.lastNewFile.dir != dir || w.lastNewFile.asked != asked {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		w.lastNewFile = newFile{
			dir:   dir,
			asked: asked,
			got:   stat.Mode & permissionBits,
			owner: Owner{UID: stat.Uid, GID: stat.Gid},
		}
	}
	if err := fill(fd); err != nil {
		return err
	}
	if w.lastNewFile.owner == owner && w.lastNewFile.got == permissions && len(entry.Xattrs) == 0 {
		return setTime(folder, name, entry)
	}
	return w.setAttributes(folder, name, entry)
}

// attributesOf applies --chown and --chmod. As with Docker, an archive's members keep their modes.
func (w *writer) attributesOf(entry *copysource.Entry) (owner Owner, permissions uint32) {
	owner = Owner{UID: entry.UID, GID: entry.GID}
	if w.owner != nil {
		owner = *w.owner
	}
	if w.inArchive {
		return owner, entry.Mode & permissionBits
	}
	return owner, w.chmod.apply(entry.Mode)
}

// setAttributes gives a file of the entry's type its owner, extended attributes, mode and time.
func (w *writer) setAttributes(folder int, name string, entry *copysource.Entry) error {
	owner, permissions := w.attributesOf(entry)
	// The owner comes first, since changing it clears setuid and capabilities.
	if err := unix.Fchownat(folder, name, int(owner.UID), int(owner.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	// An ACL changes the mode, so that comes after it.
	if err := writeXattrs(folder, name, entry.Xattrs); err != nil {
		return err
	}
	if entry.Type() != unix.S_IFLNK {
		if err := unix.Fchmodat(folder, name, permissions, 0); err != nil {
			return err
		}
	}
	return setTime(folder, name, entry)
}

func setTime(folder int, name string, entry *copysource.Entry) error {
	modified := unix.Timespec{Sec: entry.ModTime.Unix(), Nsec: int64(entry.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(folder, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
