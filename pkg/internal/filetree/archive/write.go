package archive

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
)

const openFolder = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// hidden returns the stem of an entry's partial name. The dot keeps the partial entry
// from programs that read all of a folder, such as a conf.d.
func hidden(name string) string { return "." + name }

// folder is an open folder that receives entries.
type folder struct {
	file   *os.File
	fd     int
	parent *folder
	entry  *tar.Header
	// name is the final name in parent.
	name string
	// staged is the name that a fresh folder has until it is whole.
	staged string
	// fresh says that this copy made the folder. Nobody sees it yet, so its
	// entries need no staging of their own.
	fresh bool
	// written holds what was put in a folder that is not fresh. It tells a name
	// that differs only in letter case from a file to be replaced.
	written map[inode]bool
	// lockedMode is the mode to give back to an existing read-only folder.
	lockedMode uint32
}

func openParent(path string) (*folder, error) {
	fd, err := unix.Open(path, openFolder, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &folder{
		file:    os.NewFile(uintptr(fd), path),
		fd:      fd,
		written: map[inode]bool{},
	}, nil
}

func (d *folder) openChild(name string, flags int) (*folder, error) {
	fd, err := unix.Openat(d.fd, name, openFolder|flags, 0)
	if err != nil {
		return nil, err
	}
	return &folder{file: os.NewFile(uintptr(fd), name), fd: fd, parent: d, name: name}, nil
}

func (u *unpacker) addFolder(dir *folder, name string, entry *tar.Header) error {
	if !dir.fresh {
		if err := u.mergeFolder(dir, name, entry); !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	made, fd, err := dir.makeFolder(name)
	if err != nil {
		return err
	}
	u.open = append(u.open, &folder{
		file:   os.NewFile(uintptr(fd), made),
		fd:     fd,
		parent: dir,
		entry:  entry,
		name:   name,
		staged: made,
		fresh:  true,
	})
	u.report.Folders++
	return u.chown(dir, made)
}

// makeFolder returns a new, open folder, and the name that it has for now.
func (d *folder) makeFolder(name string) (made string, fd int, err error) {
	if !d.fresh {
		partial, err := partialfile.Mkdir(d.fd, hidden(name))
		return partial.Name, partial.FD, err
	}
	if err := unix.Mkdirat(d.fd, name, 0o700); err != nil {
		return "", 0, err
	}
	fd, err = unix.Openat(d.fd, name, openFolder|unix.O_NOFOLLOW, 0)
	return name, fd, err
}

// mergeFolder opens a folder that exists. The error is ENOENT if there is none.
func (u *unpacker) mergeFolder(dir *folder, name string, entry *tar.Header) error {
	flags := unix.O_NOFOLLOW
	if u.target.Trusted {
		flags = 0
	}
	child, err := dir.openChild(name, flags)
	if err != nil {
		return err
	}
	info, err := child.file.Stat()
	if err != nil {
		child.close()
		return err
	}
	if u.fence.has(info) {
		child.close()
		u.prune(entry, skipFenced)
		return nil
	}
	// An earlier copy of a read-only folder must not stand in the way of this one.
	const ownerWrite = 0o200
	mode := uint32(info.Mode().Perm())
	mayUnlock := entry.Mode&ownerWrite == 0 || u.target.Trusted
	if mode&ownerWrite == 0 && mayUnlock {
		if err := unix.Fchmod(child.fd, mode|ownerWrite); err == nil {
			child.lockedMode = mode
		}
	}
	child.entry = entry
	child.written = map[inode]bool{}
	u.open = append(u.open, child)
	u.report.Folders++
	return nil
}

func (u *unpacker) addFile(dir *folder, name string, entry *tar.Header) error {
	add := u.addStagedFile
	if dir.fresh {
		add = u.addFreshFile
	}
	size, err := add(dir, name, entry)
	if err != nil {
		return err
	}
	u.report.Files++
	u.report.Bytes += size
	return nil
}

func (u *unpacker) addFreshFile(dir *folder, name string, entry *tar.Header) (int64, error) {
	fd, err := unix.Openat(dir.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return 0, err
	}
	return u.writeFile(dir, name, fd, entry)
}

func (u *unpacker) addStagedFile(dir *folder, name string, entry *tar.Header) (size int64, err error) {
	partial, err := partialfile.Create(dir.fd, hidden(name))
	if err != nil {
		return 0, err
	}
	defer unix.Close(partial.FD)
	defer func() {
		if err != nil {
			_ = unix.Unlinkat(dir.fd, partial.Name, 0)
		}
	}()
	// writeFile closes its descriptor, because some file systems report a failed write only
	// then. It gets a duplicate, so that the lock is still held afterwards.
	fd, err := unix.FcntlInt(uintptr(partial.FD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	size, err = u.writeFile(dir, partial.Name, fd, entry)
	if err != nil {
		return 0, err
	}
	return size, u.publish(arrival{
		dir:     dir,
		entry:   entry,
		partial: partial.Name,
		name:    name,
		fd:      partial.FD,
	})
}

// writeFile gives a new file its content, mode, owner and time. It closes fd.
func (u *unpacker) writeFile(dir *folder, name string, fd int, entry *tar.Header) (int64, error) {
	size, err := u.fill(fd)
	if err != nil {
		_ = unix.Close(fd)
		return 0, err
	}
	if err := unix.Fchmod(fd, uint32(entry.Mode&keptModeBits)); err != nil {
		_ = unix.Close(fd)
		return 0, err
	}
	if err := unix.Close(fd); err != nil {
		return 0, err
	}
	return size, u.setOwnerAndTime(dir, name, entry)
}

func (u *unpacker) addLink(dir *folder, name string, entry *tar.Header) error {
	add := u.addStagedLink
	if dir.fresh {
		add = u.writeLink
	}
	if err := add(dir, name, entry); err != nil {
		return err
	}
	u.report.Links++
	return nil
}

func (u *unpacker) addStagedLink(dir *folder, name string, entry *tar.Header) (err error) {
	// A link cannot be locked, so a partial file holds the lock for it.
	holder, err := partialfile.Create(dir.fd, hidden(name))
	if err != nil {
		return err
	}
	defer unix.Close(holder.FD)
	link := holder.Name + ".link"
	_ = unix.Unlinkat(dir.fd, link, 0) // left by a copy that was killed
	defer func() {
		if err != nil {
			_ = unix.Unlinkat(dir.fd, link, 0)
		}
		_ = unix.Unlinkat(dir.fd, holder.Name, 0)
	}()
	if err := u.writeLink(dir, link, entry); err != nil {
		return err
	}
	return u.publish(arrival{dir: dir, entry: entry, partial: link, name: name, fd: noFile})
}

func (u *unpacker) writeLink(dir *folder, name string, entry *tar.Header) error {
	if err := unix.Symlinkat(entry.Linkname, dir.fd, name); err != nil {
		return err
	}
	return u.setOwnerAndTime(dir, name, entry)
}

func (u *unpacker) setOwnerAndTime(dir *folder, name string, entry *tar.Header) error {
	if err := u.chown(dir, name); err != nil {
		return err
	}
	return dir.setTime(name, entry)
}

func (u *unpacker) chown(dir *folder, name string) error {
	if owner := u.target.Owner; owner != nil {
		return unix.Fchownat(dir.fd, name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
	}
	return nil
}

func (d *folder) setTime(name string, entry *tar.Header) error {
	modified, err := unix.TimeToTimespec(entry.ModTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(d.fd, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// finish gives a fresh folder its time, its name and its mode. The mode comes last, since it
// may forbid the other two.
func (d *folder) finish() error {
	if !d.fresh {
		return nil
	}
	if err := d.parent.setTime(d.staged, d.entry); err != nil {
		return err
	}
	if d.staged != d.name {
		if err := unix.Renameat(d.parent.fd, d.staged, d.parent.fd, d.name); err != nil {
			return err
		}
		d.staged = d.name
	}
	return unix.Fchmod(d.fd, uint32(d.entry.Mode&keptModeBits))
}

func (d *folder) close() {
	if d.lockedMode != 0 {
		_ = unix.Fchmod(d.fd, d.lockedMode)
	}
	_ = d.file.Close()
}

// discard removes a folder that has not got its final name.
func (d *folder) discard() {
	if d.fresh && d.staged != d.name {
		// If this fails, the next copy to the same target removes it.
		_ = partialfile.RemoveAll(d.parent.fd, d.staged)
	}
}

// descriptor writes to a file without the system calls that an os.File adds,
// which show when files are many and small.
type descriptor int

func (fd descriptor) Write(p []byte) (int, error) {
	for done := 0; done < len(p); {
		n, err := unix.Write(int(fd), p[done:])
		if err != nil && !errors.Is(err, unix.EINTR) {
			return done, err
		}
		done += max(n, 0)
	}
	return len(p), nil
}
