package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// FileKeeper puts the host files that one call overwrites in one item of the trash.
type FileKeeper struct {
	home   Home
	folder string
	// Item has an ID once a file has been kept.
	Item Item
}

// KeepFiles returns a keeper for the files under a host folder.
func (h Home) KeepFiles(folder string) *FileKeeper { return &FileKeeper{home: h, folder: folder} }

// Keep saves a file or a link that is about to be replaced by a rename.
func (k *FileKeeper) Keep(path string) error {
	relative, err := filepath.Rel(k.folder, path)
	if err != nil {
		return err
	}
	if k.Item.ID == "" {
		empty := func(*Stage) error { return nil }
		k.Item, err = k.home.addItem(Item{Kind: ReplacedFiles, Name: k.folder}, empty)
		if err != nil {
			return err
		}
	}
	kept := filepath.Join(k.Item.Content(), relative)
	if err := os.MkdirAll(filepath.Dir(kept), 0o700); err != nil {
		return err
	}
	if err := preserve(path, kept); err != nil {
		return fmt.Errorf("cannot keep %s in the trash, so it was not replaced: %w", path, err)
	}
	return nil
}

// preserve gives kept the content, mode and time of path.
func preserve(path, kept string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		target, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return os.Symlink(target, kept)
	}
	// A file with another name lives on, and could still change under a hard link.
	if hasOneName(info) && os.Link(path, kept) == nil {
		return nil
	}
	if err := hostfs.Clone(path, kept); err != nil {
		return err
	}
	if err := os.Chtimes(kept, info.ModTime(), info.ModTime()); err != nil {
		return err
	}
	return os.Chmod(kept, info.Mode().Perm())
}

// ReplacedFile is one file of an item.
type ReplacedFile struct {
	// ID is the item's id with a suffix.
	ID string
	// HostPath is where it was.
	HostPath string
	// Kept is where it is now, in the trash.
	Kept  string
	Bytes int64
}

// Files lists an item of the kind ReplacedFiles, in order of path.
func (i Item) Files() []ReplacedFile {
	var files []ReplacedFile
	_ = filepath.WalkDir(i.Content(), func(kept string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil //nolint:nilerr // It has just been recovered or purged.
		}
		relative := i.relative(kept)
		sum := sha256.Sum256([]byte(relative))
		file := ReplacedFile{
			ID:       fmt.Sprintf("%s-%x", i.ID, sum[:5]),
			HostPath: filepath.Join(i.Name, relative),
			Kept:     kept,
		}
		if info, err := entry.Info(); err == nil {
			file.Bytes = info.Size()
		}
		files = append(files, file)
		return nil
	})
	return files
}

// relative returns the path of a kept file from the top of the item's content.
func (i Item) relative(kept string) string { return strings.TrimPrefix(kept, i.Content()+"/") }

// CopyFiles makes dir a tree that has only some of the item's files.
func (i Item) CopyFiles(dir string, files []ReplacedFile) error {
	for _, file := range files {
		path := filepath.Join(dir, i.relative(file.Kept))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := preserve(file.Kept, path); err != nil {
			return err
		}
	}
	return nil
}

// PurgeFiles deletes some of the item's files for good, and the item with its last.
func (i Item) PurgeFiles(ctx context.Context, files ...ReplacedFile) error {
	for _, file := range files {
		if err := os.Remove(file.Kept); err != nil {
			return err
		}
	}
	if len(i.Files()) == 0 {
		return i.Purge(ctx)
	}
	return nil
}
