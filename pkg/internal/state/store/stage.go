package store

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Stage is a private folder in which a VM, snapshot or image is put together
// before one rename makes it exist. Its maker holds a lock on it, so a sweep
// deletes a stage that is not locked.
type Stage struct {
	Dir  string
	home Home
	lock *os.File
}

// Stage makes an empty stage. The caller defers Discard.
func (h Home) Stage() (*Stage, error) {
	dir := h.path(stagesDir, vm.NewID())
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := hostfs.Lock(context.Background(), dir)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &Stage{Dir: dir, home: h, lock: lock}, nil
}

// Path returns the path of a file in the stage.
func (s *Stage) Path(name string) string { return filepath.Join(s.Dir, name) }

// Discard removes the stage, unless it was committed.
func (s *Stage) Discard() {
	_ = os.RemoveAll(s.Dir)
	_ = s.lock.Close()
}

// sync makes the stage's content durable.
func (s *Stage) sync() error { return hostfs.SyncAll(s.Dir, entries(s.Dir)) }

// moveTo commits the stage and lets go of it.
func (s *Stage) moveTo(path string) error {
	defer s.lock.Close()
	return hostfs.Rename(s.Dir, path)
}

// deleteFolder makes a folder vanish at once, by a rename, and then frees its space.
func (h Home) deleteFolder(dir string) error {
	doomed := h.path(stagesDir, vm.NewID())
	err := os.Rename(dir, doomed)
	if errdefs.Is(err, api.CodeNoSpace) {
		return os.RemoveAll(dir) // on a full disk even a rename can fail, and deleting must not
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(doomed)
}

// FilesOf returns the name of every file that a bundle in dir needs.
func FilesOf(dir string, bundle vm.Bundle) ([]string, error) {
	names, err := disk.Chain(dir, bundle.Files.Disk)
	for _, volume := range bundle.VolumeDisks {
		layers, chainErr := disk.Chain(dir, volume.Disk)
		names = append(names, layers...)
		err = cmp.Or(err, chainErr)
	}
	files := bundle.Files
	others := []string{files.NVRAM, files.Kernel, files.Initrd, files.Modules, files.ISO, files.Seed, files.Password}
	others = append(others, bundle.Memory.Files()...)
	for _, name := range append(others, bundle.Workspace.Files()...) {
		if name != "" {
			names = append(names, name)
		}
	}
	return names, err
}

// Link hard-links the files of a frozen bundle from one folder into another. A clone takes no
// more than that, since the file system counts the references.
func Link(from, to string, bundle vm.Bundle) error {
	names, err := FilesOf(from, bundle)
	if err != nil {
		return err
	}
	return linkFiles(from, to, names)
}

// LinkDisk is Link for the layers of one disk.
func LinkDisk(from, to, top string) error {
	names, err := disk.Chain(from, top)
	if err != nil {
		return err
	}
	return linkFiles(from, to, names)
}

func linkFiles(from, to string, names []string) error {
	for _, name := range names {
		if err := ignoreExist(os.Link(filepath.Join(from, name), filepath.Join(to, name))); err != nil {
			return err
		}
	}
	return nil
}
