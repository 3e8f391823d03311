package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// replace gives the file at path a new content. An existing file keeps its owner,
// its other names, its extended attributes and, unless one is given, its mode.
func (u User) replace(path string, mode *fs.FileMode, content io.Reader) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return u.create(path, modeOr(mode, 0o644), content)
	}
	if err != nil {
		return err
	}
	if err := requireRegular(path, info); err != nil {
		return err
	}
	attributes, err := readAttributes(path)
	if err != nil {
		return cannotReplace(path, err)
	}
	perm := modeOr(mode, info.Mode())

	// Renaming a new file over the old one is atomic. But that loses the old file's hard links,
	// and any attributes that cannot be read from here. Such a file is written in place.
	linked := isHardLinked(info)
	// A mount opens any file for writing, and would refuse only when the content has been used up.
	isWritable := info.Mode()&0o200 != 0
	if linked || (hidesAttributes(path) && !belongsToGit(path) && isWritable) {
		file, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if err == nil {
			err = overwrite(file, perm, attributes, content)
			return cannotReplace(path, errors.Join(err, file.Close()))
		}
		if linked {
			return errdefs.New(errdefs.From(err).Code,
				"%s has other hard links, and cannot be written in place: %w",
				path, errors.Unwrap(err)).
				WithHint("To replace only this name, " +
					"delete it first with `mirage file rm` (file_delete).")
		}
	}

	old := describe(path, info)
	owner := &archive.Owner{UID: int(old.UID), GID: int(old.GID)}
	err = hostfs.Replace(path, perm, func(file *os.File) error {
		if err := fill(file, owner, content); err != nil {
			return err
		}
		// These come last, since a write or a change of owner drops a file's capabilities.
		return attributes.applyTo(file.Name())
	})
	return cannotReplace(path, err)
}

// newFilePrefix begins the temporary name of a file that replaces none. By that name a watch tells
// a file that is made from one that is written anew.
const newFilePrefix = hostfs.PartialPrefix + "new-"

func (u User) create(path string, perm fs.FileMode, content io.Reader) error {
	if err := u.Owner.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	err := hostfs.ReplaceThrough(newFilePrefix, path, perm, func(file *os.File) error {
		return fill(file, u.Owner, content)
	})
	return cannotReplace(path, err)
}

func fill(file *os.File, owner *archive.Owner, content io.Reader) error {
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if owner == nil {
		return nil
	}
	return file.Chown(owner.UID, owner.GID)
}

// overwriting keeps two writes in place from mixing their content.
var overwriting sync.Mutex

// overwrite writes a file in place. It takes all of the content first, and grows
// the file before it touches the old bytes, so that neither a broken stream nor
// a full disk changes anything.
func overwrite(file *os.File, perm fs.FileMode, attributes attributes, content io.Reader) error {
	staged, err := hostfs.CreateUnnamed(os.TempDir())
	if err != nil { // An image need not have a /tmp.
		staged, err = hostfs.CreateUnnamed(filepath.Dir(file.Name()))
	}
	if err != nil {
		return err
	}
	defer staged.Close()
	size, err := io.Copy(staged, content)
	if err != nil {
		return err
	}
	copyRange := func(from, to int64) error {
		source := io.NewSectionReader(staged, from, to-from)
		_, err := io.CopyBuffer(io.NewOffsetWriter(file, from), source, make([]byte, 128<<10))
		return err
	}

	overwriting.Lock()
	defer overwriting.Unlock()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	shared := min(before.Size(), size)
	if err := copyRange(shared, size); err != nil {
		return errors.Join(err, file.Truncate(before.Size()))
	}
	if err := copyRange(0, shared); err != nil {
		return errors.Join(err, file.Truncate(before.Size()))
	}
	if err := file.Truncate(size); err != nil {
		return err
	}
	if err := attributes.applyTo(file.Name()); err != nil {
		return err
	}
	// Only an owner may set the mode, so it is left alone where it is right.
	if after, err := file.Stat(); err != nil || after.Mode() != perm {
		if err := file.Chmod(perm); err != nil {
			return err
		}
	}
	return file.Sync()
}

// belongsToGit reports whether path is in a Git folder. Git replaces its own files
// whole, and the host of a mount refuses a setting that is half written.
func belongsToGit(path string) bool {
	for path != filepath.Dir(path) {
		if filepath.Base(path) == ".git" || gitrepo.IsGitDir(filepath.Dir(path)) {
			return true
		}
		path = filepath.Dir(path)
	}
	return false
}

func modeOr(mode *fs.FileMode, otherwise fs.FileMode) fs.FileMode {
	if mode == nil {
		return otherwise
	}
	return *mode
}

func isHardLinked(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink > 1
}

// cannotReplace names the file that was asked for, where err names a temporary one.
func cannotReplace(path string, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	return errdefs.New(errdefs.From(errno).Code, "cannot replace %s in the guest: %w", path, errno).
		WithHint("Its folder has to take a new file: " +
			"check for a read-only mount, a hidden name or a full disk. " +
			"For /proc and /sys use `mirage exec` (vm_exec).")
}
