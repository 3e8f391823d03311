package mounts

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/files"
)

// An empty volume gets the content of the folder that it is about to cover, as with Docker. The
// power can be cut at any moment, and half of that content must not pass for all of it. So it is
// copied into a folder that is renamed once it is complete, and only then moved to the top.
const (
	partialSeed  = ".mirage-seed.partial"
	completeSeed = ".mirage-seed"
)

// seedIfEmpty gives the volume at top the content, owner and mode of a folder, if it has nothing.
func seedIfEmpty(top, folder string) error {
	isBlank, err := isEmpty(top)
	if err != nil || !isBlank {
		return err
	}
	hasNothing, err := isEmpty(folder)
	if err != nil {
		return err
	}
	untouched, err := isUntouched(top)
	if err != nil {
		return err
	}
	// An empty folder may be only the mount point of an earlier boot, which must not undo a chown.
	if hasNothing && !untouched {
		return nil
	}

	partial := filepath.Join(top, partialSeed)
	if err := files.CopyTree(folder, partial); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	if err := syncFileSystem(top); err != nil {
		return err
	}
	if err := os.Rename(partial, filepath.Join(top, completeSeed)); err != nil {
		return err
	}
	return resumeSeeding(top)
}

// resumeSeeding drops a copy that is not complete, and moves one that is to the top.
func resumeSeeding(top string) error {
	if err := os.RemoveAll(filepath.Join(top, partialSeed)); err != nil {
		return err
	}
	seed := filepath.Join(top, completeSeed)
	entries, err := os.ReadDir(seed)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Rename(filepath.Join(seed, entry.Name()), filepath.Join(top, entry.Name())); err != nil {
			return err
		}
	}
	if err := files.CopyMetadata(seed, top); err != nil {
		return err
	}
	return os.Remove(seed)
}

// isUntouched reports whether a folder has the owner and mode of a new one.
func isUntouched(dir string) (bool, error) {
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	return stat.Uid == 0 && stat.Gid == 0 && stat.Mode&0o7777 == 0o755, os.NewSyscallError("stat", err)
}

func isEmpty(dir string) (bool, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return false, err
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

func syncFileSystem(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd())))
}
