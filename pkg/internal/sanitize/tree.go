package sanitize

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// tree is a folder that is being cleaned.
type tree struct {
	*Cleaner
	root *os.Root
	// name is the folder's path in its file system.
	name string
}

func (c *Cleaner) treeAt(root *os.Root) tree { return tree{Cleaner: c, root: root, name: "/"} }

// enter runs clean on a folder, if there is one.
func (t tree) enter(dir string, clean func(tree) error) error {
	dir = t.resolve(dir)
	if info, err := t.root.Lstat(dir); err != nil || !info.IsDir() {
		return ignoreAbsent(err)
	}
	root, err := t.root.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return clean(tree{Cleaner: t.Cleaner, root: root, name: path.Join(t.name, dir)})
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) ||
		errors.Is(err, syscall.ELOOP) {
		return nil
	}
	return err
}

// resolve follows links as a guest would whose root is this folder. os.Root refuses
// the absolute ones.
func (t tree) resolve(name string) string {
	const maxLinks = 40
	reached := "/"
	rest := strings.Split(name, "/")
	links := 0
	for len(rest) > 0 {
		next := path.Join(reached, rest[0])
		rest = rest[1:]
		target, err := t.root.Readlink("." + next)
		if err != nil || links == maxLinks {
			reached = next
			continue
		}
		links++
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			reached = "/"
		}
	}
	return path.Join(".", reached)
}

func (t tree) readDir(dir string) ([]fs.DirEntry, error) {
	folder, err := t.root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, ignoreAbsent(err)
	}
	defer folder.Close()
	return folder.ReadDir(-1)
}

// glob returns what matches a pattern that has wildcards only in its last part.
func (t tree) glob(pattern string) (names []string, err error) {
	dir := t.resolve(path.Dir(pattern))
	entries, err := t.readDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if matches, _ := path.Match(path.Base(pattern), entry.Name()); matches {
			names = append(names, path.Join(dir, entry.Name()))
		}
	}
	return names, nil
}

// maxSmallFileSize bounds a key or a file of settings.
const maxSmallFileSize = 1 << 20

// readSmall returns nothing for what is not a small regular file.
func (t tree) readSmall(name string) string {
	name = t.resolve(name)
	info, err := t.root.Lstat(name)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxSmallFileSize {
		return ""
	}
	content, _ := t.root.ReadFile(name)
	return string(content)
}

// change makes an edit that takes something out of a file, and records it. If that kind
// of content is to stay, it only records the file as kept.
func (t tree) change(kind Kind, name string, edit func() error) error {
	item := Item{Kind: kind, Path: path.Join(t.name, name)}
	if kind != Authority && !t.Publish {
		t.Kept = append(t.Kept, item)
		return nil
	}
	if kind != Authority && t.IsPublic != nil && t.IsPublic(item.Path) {
		return nil
	}
	if t.BeforeWrite != nil {
		if err := t.BeforeWrite(); err != nil {
			return errCannotRemove(item, err)
		}
	}
	if err := edit(); err != nil {
		return errCannotRemove(item, err)
	}
	t.Removed = append(t.Removed, item)
	return nil
}

func errCannotRemove(item Item, cause error) error {
	return errdefs.New(api.CodeUnsupported,
		"%s must not leave this host, and cannot be removed: %w", item.Path, cause).
		WithHint("Delete that file in the guest, and try again.")
}

// rewrite gives a regular file shorter content. It writes in place, which keeps the
// owner and covers the old bytes where free space cannot be left out.
func (t tree) rewrite(name string, content []byte) error {
	file, err := t.root.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	padding := min(max(info.Size()-int64(len(content)), 0), maxSmallFileSize)
	if _, err := file.Write(append(content, make([]byte, padding)...)); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return file.Truncate(int64(len(content)))
}

// shred deletes a file, a link or a folder. A file's other hard links become empty.
func (t tree) shred(name string) error {
	if info, err := t.root.Lstat(name); err == nil && info.Mode().IsRegular() {
		if err := t.rewrite(name, nil); err != nil {
			return err
		}
	}
	return t.root.RemoveAll(name)
}

// remove shreds all that matches the patterns.
func (t tree) remove(kind Kind, patterns ...string) error {
	for _, pattern := range patterns {
		names, err := t.glob(pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := t.change(kind, name, func() error { return t.shred(name) }); err != nil {
				return err
			}
		}
	}
	return nil
}
