package stage

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/mounts"
)

// Stub is a file or a folder that was made in the stage only so that something could be mounted on it.
type Stub struct {
	// Path is absolute in the stage, and had no link in it.
	Path string
	// FolderBefore and FolderAfter are the modification times of its folder around its making.
	FolderBefore, FolderAfter time.Time
}

// stubMaker makes mount points. The root of its process is the stage.
type stubMaker struct {
	stageDevice uint64
	made        []Stub
}

func newStubMaker() (*stubMaker, error) {
	var root unix.Stat_t
	err := unix.Stat("/", &root)
	return &stubMaker{stageDevice: root.Dev}, err
}

// ensure makes a mount point if it is missing, and returns its path without links. A link that
// leads nowhere is followed too, as /etc/resolv.conf often is.
func (m *stubMaker) ensure(name string, isFolder bool) (string, error) {
	resolved, err := mounts.Resolve("/", name, nil)
	if err != nil {
		return "", err
	}
	return resolved, m.makeMissing(resolved, isFolder)
}

func (m *stubMaker) makeMissing(name string, isFolder bool) error {
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	folder := path.Dir(name)
	if err := m.makeMissing(folder, true); err != nil {
		return err
	}
	var before, after unix.Stat_t
	if err := unix.Stat(folder, &before); err != nil {
		return err
	}
	var err error
	if isFolder {
		err = os.Mkdir(name, 0o755)
	} else {
		err = os.WriteFile(name, nil, 0o644)
	}
	if err != nil || before.Dev != m.stageDevice {
		return err
	}
	err = unix.Stat(folder, &after)
	m.made = append(m.made, Stub{
		Path:         name,
		FolderBefore: time.Unix(before.Mtim.Unix()),
		FolderAfter:  time.Unix(after.Mtim.Unix()),
	})
	return err
}

// RemoveStubs takes the stubs of a step that has ended out of the stage at dir. A folder stays if
// the step has put something in it.
func RemoveStubs(dir string, stubs []Stub) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, stub := range slices.Backward(stubs) {
		name := "." + stub.Path
		folder, err := root.Stat(path.Dir(name))
		if err != nil || !isStillEmpty(root, name) || root.Remove(name) != nil {
			continue // The step has moved it, or used it.
		}
		// The folder keeps its time, unless the step has changed it too.
		modified := folder.ModTime()
		if modified.Equal(stub.FolderAfter) {
			modified = stub.FolderBefore
		}
		if err := root.Chtimes(path.Dir(name), time.Time{}, modified); err != nil {
			return err
		}
	}
	return nil
}

// isStillEmpty leaves it to the removal to find out about a folder.
func isStillEmpty(root *os.Root, name string) bool {
	info, err := root.Lstat(name)
	return err == nil && (info.IsDir() || info.Mode().IsRegular() && info.Size() == 0)
}
