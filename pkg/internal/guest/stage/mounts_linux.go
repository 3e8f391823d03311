package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/mounts"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// scratchDir is on the builder's own disk. It has what the mounts of one step need.
const scratchDir = "/var/tmp/step"

// ClearScratch frees what the last step has written to its mounts.
func ClearScratch() error { return os.RemoveAll(scratchDir) }

// detachedMount is a file or a folder that is mounted nowhere yet.
type detachedMount struct {
	fd     int
	target string
}

func detachAll(wanted []wire.StepMount) ([]detachedMount, error) {
	if err := os.MkdirAll(scratchDir, 0o700); err != nil {
		return nil, err
	}
	var detached []detachedMount
	for i, mount := range wanted {
		fd, err := detach(mount, filepath.Join(scratchDir, strconv.Itoa(i)))
		if err != nil {
			return nil, fmt.Errorf("preparing the mount %s: %w", mount.Target, err)
		}
		detached = append(detached, detachedMount{fd: fd, target: mount.Target})
	}
	return detached, nil
}

// detach may use the path scratch, which does not exist.
func detach(mount wire.StepMount, scratch string) (fd int, err error) {
	var source string
	switch mount.Kind {
	case wire.MountFile:
		source, err = scratch, writeFile(scratch, mount)
	case wire.MountTmpfs:
		source, err = scratch, mountTmpfs(scratch, mount.Size)
	case wire.MountCache:
		source, err = prepareCache(mount)
	case wire.MountCopy:
		source, err = prepareCopy(mount, scratch)
	default:
		err = fmt.Errorf("there is no kind %q", mount.Kind)
	}
	if err != nil {
		return -1, err
	}
	fd, err = unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if errors.Is(err, fs.ErrNotExist) {
		return -1, fmt.Errorf("its source %s does not exist", mount.Path)
	}
	if err != nil || !mount.ReadOnly {
		return fd, err
	}
	return fd, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func writeFile(path string, mount wire.StepMount) error {
	if err := os.WriteFile(path, mount.Content, 0o600); err != nil {
		return err
	}
	return setOwnerAndMode(path, mount)
}

func setOwnerAndMode(path string, mount wire.StepMount) error {
	if err := os.Chown(path, int(mount.UID), int(mount.GID)); err != nil {
		return err
	}
	return unix.Chmod(path, mount.Mode)
}

func mountTmpfs(dir string, size int64) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	options := "mode=1777"
	if size > 0 {
		options += ",size=" + strconv.FormatInt(size, 10)
	}
	return unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}

// prepareCache makes the folder at its first use.
func prepareCache(mount wire.StepMount) (source string, err error) {
	source, err = resolveIn(mount.Root, mount.Path)
	if err != nil {
		return "", err
	}
	err = os.Mkdir(source, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return source, nil
	}
	if err != nil {
		return "", err
	}
	return source, setOwnerAndMode(source, mount)
}

// prepareCopy gives a mount that may be written an overlay, which takes the writes.
func prepareCopy(mount wire.StepMount, scratch string) (source string, err error) {
	if mount.ReadOnly {
		return resolveIn(mount.Root, mount.Path)
	}
	upper, work, merged := scratch+"/upper", scratch+"/work", scratch+"/merged"
	for _, dir := range []string{upper, work, merged} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
	}
	options := "lowerdir=" + mount.Root + ",upperdir=" + upper + ",workdir=" + work + ",redirect_dir=on"
	if err := unix.Mount("overlay", merged, "overlay", 0, options); err != nil {
		return "", err
	}
	return resolveIn(merged, mount.Path)
}

// resolveIn follows the links of a path as if root were /.
func resolveIn(root, path string) (string, error) {
	resolved, err := mounts.Resolve(root, path, nil)
	return filepath.Join(root, resolved), err
}

func (m detachedMount) attach(stubs *stubMaker) error {
	var stat unix.Stat_t
	if err := unix.Fstat(m.fd, &stat); err != nil {
		return err
	}
	target, err := stubs.ensure(m.target, stat.Mode&unix.S_IFMT == unix.S_IFDIR)
	if err != nil {
		return err
	}
	err = unix.MoveMount(m.fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	if errors.Is(err, unix.EINVAL) {
		return errors.New("a file cannot cover a folder, nor a folder a file")
	}
	return err
}
