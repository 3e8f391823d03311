package archive

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Staged is a copy that has arrived whole in a private place, and has not landed.
// There it can be examined, and parts of it deleted, with no sender to race against.
type Staged struct {
	// Path is the file or the folder.
	Path string
	// modes has the real mode of each entry that its owner could not read or
	// delete. On the disk it has a wider one.
	modes map[string]int64
}

// Stage writes the stream r to a private target, which does not exist yet.
func Stage(r io.Reader, target Target) (Staged, Report, error) {
	staged := Staged{Path: target.Path, modes: map[string]int64{}}
	u := newUnpacker(target)
	defer u.abandon()
	err := u.read(r, staged.openToOwner)
	return staged, u.report, err
}

// openToOwner widens an entry's mode so that it can be examined, and notes the real one.
func (s Staged) openToOwner(entry *tar.Header) {
	needed := int64(0o400)
	if entry.Typeflag == tar.TypeDir {
		needed = 0o700
	}
	if entry.Mode&needed != needed {
		s.modes[entry.Name] = entry.Mode
		entry.Mode |= needed
	}
}

// Land is Unpack for a staged copy, which stays as it is.
func (s Staged) Land(ctx context.Context, target Target) (string, Report, error) {
	u := newUnpacker(target)
	defer u.abandon()
	err := filepath.WalkDir(s.Path, func(path string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		entry, err := s.headerOf(path, found)
		if err != nil {
			return err
		}
		u.fill = func(fd int) (int64, error) { return copyFile(ctx, fd, path) }
		return u.addNext(entry)
	})
	if err != nil {
		return u.landing, u.report, err
	}
	err = u.finishFolders(0)
	return u.landing, u.report, err
}

func (s Staged) headerOf(path string, found fs.DirEntry) (*tar.Header, error) {
	name, err := filepath.Rel(s.Path, path)
	if err != nil {
		return nil, err
	}
	info, err := found.Info()
	if err != nil {
		return nil, err
	}
	entry := header(tar.TypeReg, name, info)
	if mode, narrower := s.modes[name]; narrower {
		entry.Mode = mode
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		entry.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		entry.Typeflag = tar.TypeSymlink
		entry.Linkname, err = os.Readlink(path)
		if err != nil {
			return nil, err
		}
	default:
		entry.Size = min(info.Size(), hostfs.Allocated(info)) // what it needs of the disk
	}
	return entry, nil
}

// copyFile gives fd the content of the file at path, and returns its size.
func copyFile(ctx context.Context, fd int, path string) (int64, error) {
	source, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer source.Close()
	target, err := duplicate(fd, filepath.Base(path))
	if err != nil {
		return 0, err
	}
	defer target.Close()
	if err := hostfs.CopyContent(ctx, target, source); err != nil {
		return 0, err
	}
	return target.Seek(0, io.SeekEnd)
}
