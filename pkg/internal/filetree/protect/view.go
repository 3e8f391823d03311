package protect

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// view is the host's files as they would be after a change.
type view struct {
	*Guard
	// source is a file or a tree that is about to arrive at target.
	source, target string
	// newGitFolder is about to become a Git folder.
	newGitFolder string
}

// onDisk returns the view of the files as they are now.
func (v view) onDisk() view { return view{Guard: v.Guard} }

// locate returns where the entry that will be at path is now.
func (v view) locate(path string) (string, error) {
	if v.target == "" || !within(path, v.target) {
		return path, nil
	}
	arriving := v.source + path[len(v.target):]
	found, err := exists(arriving)
	if err != nil {
		return "", err
	}
	if found {
		return arriving, nil
	}
	return path, nil
}

func (v view) exists(path string) (bool, error) {
	place, err := v.locate(path)
	if err != nil {
		return false, err
	}
	return exists(place)
}

// exists fails when it cannot tell, since a guest can take a folder's permissions away.
func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if hostfs.IsMissing(err) {
		return false, nil
	}
	return err == nil, err
}

// Entry is a file, folder or link that a guest makes.
type Entry struct {
	// Type is zero for a regular file.
	Type fs.FileMode
	// Target is where a link leads.
	Target string
	// content is the file that has its content. It is empty for a new, empty file.
	content string
}

// entryAt describes what is at path on the disk.
func entryAt(path string) (Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return Entry{}, err
	}
	return entryOf(path, info.Mode().Type())
}

func entryOf(path string, kind fs.FileMode) (Entry, error) {
	if kind != fs.ModeSymlink {
		return Entry{Type: kind, content: path}, nil
	}
	target, err := os.Readlink(path)
	return Entry{Type: kind, Target: target}, err
}

// walk visits top and all that is under it, and follows no link.
func walk(top string, visit func(path string, entry Entry) error) error {
	return filepath.WalkDir(top, func(path string, found fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrPermission) && belongsToAnother(path) {
			return fs.SkipDir // the guest cannot have made it, and cannot change it
		}
		if err != nil {
			return err
		}
		entry, err := entryOf(path, found.Type())
		if err != nil {
			return err
		}
		return visit(path, entry)
	})
}

func belongsToAnother(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()
}
