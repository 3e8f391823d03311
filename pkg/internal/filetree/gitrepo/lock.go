package gitrepo

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

const lockSuffix = ".lock"

var (
	// ErrLocked says that a git program is changing a file, or died while it did.
	ErrLocked = errors.New("another program has locked it")
	// ErrMoved says that a ref does not have the value that the caller expected.
	ErrMoved = errors.New("it has changed meanwhile")
)

// Lock is the right to change one file of a Git folder. As in Git, it is a file beside that
// one, which takes the new content and then its place.
type Lock struct {
	// File takes the new content.
	*os.File
	root *os.Root
	name string
	done bool
}

// TakeLock locks the file of a name below dir. It follows no link that leaves dir.
func TakeLock(dir, name string) (*Lock, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	file, err := root.OpenFile(name+lockSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("cannot change %s: %w", filepath.Join(dir, name), ErrLocked)
	}
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return &Lock{File: file, root: root, name: name}, nil
}

// Commit adds content to what has been written, and makes that the locked file's content.
func (l *Lock) Commit(content []byte) error {
	if _, err := l.Write(content); err != nil {
		return err
	}
	if err := l.Sync(); err != nil {
		return err
	}
	// A deleted ref can leave empty folders where this one belongs.
	l.removeEmptyFolders(l.name)
	if err := l.root.Rename(l.name+lockSuffix, l.name); err != nil {
		return err
	}
	l.done = true
	return nil
}

func (l *Lock) removeEmptyFolders(name string) {
	if info, err := l.root.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	entries, _ := fs.ReadDir(l.root.FS(), name)
	for _, entry := range entries {
		l.removeEmptyFolders(path.Join(name, entry.Name()))
	}
	_ = l.root.Remove(name)
}

// Release ends the lock. Without a Commit, the file stays as it was.
func (l *Lock) Release() {
	_ = l.Close()
	if !l.done {
		_ = l.root.Remove(l.name + lockSuffix)
	}
	_ = l.root.Close()
}

// UpdateRef moves a ref, if it is still at from. A zero from makes a new ref.
func (r Repository) UpdateRef(name string, from, to gitobject.ID) error {
	if !IsRefName(name) {
		return fmt.Errorf("cannot change %q: %w", name, errBadRef)
	}
	lock, err := TakeLock(r.CommonDir, name)
	if err != nil {
		return err
	}
	defer lock.Release()
	current, err := r.ResolveRef(name)
	if err != nil {
		return err
	}
	if current != from {
		return fmt.Errorf("cannot change %s: %w", name, ErrMoved)
	}
	return lock.Commit(Ref{ID: to}.Encode())
}
