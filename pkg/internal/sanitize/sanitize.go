// Package sanitize takes out of a mounted copy of a guest's disk what must not leave this
// host: Mirage's certificate authority and, from an image that is published, all that is
// private to one machine. A guest wrote the files, so no path leads out of the mount.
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

// Kind is a kind of private content.
type Kind string

// The kinds. An export loses only the first.
const (
	Authority     Kind = "authority"
	HostKey       Kind = "ssh_host_key"
	CloudInit     Kind = "cloud_init"
	MachineID     Kind = "machine_id"
	RandomSeed    Kind = "random_seed"
	LoginPassword Kind = "login_password"
)

// Item is a file or folder with private content.
type Item struct {
	Kind Kind
	Path string
}

// Cleaner cleans one file system.
type Cleaner struct {
	// Publish removes every kind. Without it, all but the authority is only reported.
	Publish bool
	// NoAgent says that no agent will make new SSH host keys in the image's VMs.
	NoAgent bool
	// BeforeWrite, if set, is called before each change.
	BeforeWrite func() error

	// Removed and Kept say what was found. A list of certificates that only lost the
	// authority counts as removed.
	Removed, Kept []Item

	// deleted are the files and links that were there only for the authority.
	deleted []string
}

// tree is a folder that is being cleaned.
type tree struct {
	*Cleaner
	root *os.Root
	// name is the folder's path in its file system.
	name string
}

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
	return clean(tree{t.Cleaner, root, path.Join(t.name, dir)})
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) {
		return nil
	}
	return err
}

// resolve follows links as a guest would whose root is this folder. os.Root refuses
// the absolute ones.
func (t tree) resolve(name string) string {
	const maxLinks = 40
	reached, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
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
	for _, entry := range entries {
		if matches, _ := path.Match(path.Base(pattern), entry.Name()); matches {
			names = append(names, path.Join(dir, entry.Name()))
		}
	}
	return names, err
}

// maxSmallFile bounds a key or a file of settings.
const maxSmallFile = 1 << 20

// readSmall returns nothing for what is not a small regular file.
func (t tree) readSmall(name string) string {
	name = t.resolve(name)
	if info, err := t.root.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxSmallFile {
		return ""
	}
	content, _ := t.root.ReadFile(name)
	return string(content)
}

// change makes an edit that takes something out of a file, and records it.
func (t tree) change(kind Kind, name string, edit func() error) error {
	item := Item{kind, path.Join(t.name, name)}
	if kind != Authority && !t.Publish {
		t.Kept = append(t.Kept, item)
		return nil
	}
	var err error
	if t.BeforeWrite != nil {
		err = t.BeforeWrite()
	}
	if err == nil {
		err = edit()
	}
	if err != nil {
		return errdefs.New(api.CodeUnsupported, "%s must not leave this host, and cannot be removed: %w", item.Path, err).
			WithHint("Delete that file in the guest, and try again.")
	}
	t.Removed = append(t.Removed, item)
	return nil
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
	padding := min(max(info.Size()-int64(len(content)), 0), maxSmallFile)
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
