package scrub

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// The requests of the kernel's include/uapi/linux/btrfs.h.
const (
	btrfsSync           = 0x9408
	btrfsDefragRange    = 0x40309410
	btrfsSubvolSetFlags = 0x4008941a
)

const (
	// maxRewrites bounds the rounds of rewriting. One is enough unless the disk is full.
	maxRewrites = 3
	// deletionTimeout bounds the wait for btrfs to free deleted subvolumes.
	deletionTimeout = 5 * time.Minute
)

// cleanBtrfs works in rounds. Each mounts the file system, changes it, and reads its state
// again, because its trees can be read from the disk only while it is not mounted.
func (s *scrubber) cleanBtrfs(ctx context.Context, fs fileSystem, volume diskmap.Volume) error {
	var state diskmap.BtrfsState
	round := func(work func() error) error {
		err := fs.whileMounted(func() error {
			return withWritableSubvolumes(state.Subvolumes, work)
		})
		if err != nil {
			return err
		}
		state, err = volume.BtrfsState()
		if err != nil {
			return opaqueError{err}
		}
		return ctx.Err()
	}
	// The first round only replays the log, and finds the subvolumes.
	if err := round(func() error { return nil }); err != nil {
		return err
	}
	err := round(func() error {
		tops, err := subvolumePaths(state.Subvolumes)
		if err != nil {
			return err
		}
		// The host cannot see whether a compressed file holds the certificate authority.
		return s.removePrivate(fs, volume, tops, s.Everywhere || state.Compressed)
	})
	if err != nil {
		return err
	}
	deadline := time.Now().Add(deletionTimeout)
	for state.Deleting && time.Now().Before(deadline) {
		if err := round(awaitDeletions); err != nil {
			return err
		}
	}
	for rewrites := 0; len(state.ToRewrite) > 0 && rewrites < maxRewrites; rewrites++ {
		if err := round(func() error { return rewrite(state.ToRewrite) }); err != nil {
			return err
		}
	}
	return nil
}

// openBtrfsFile opens a file by its inode and subvolume, since diskmap knows no paths.
func openBtrfsFile(file diskmap.BtrfsFile, flags int) (*os.File, error) {
	const handleWithoutParent = 0x4d
	mount, err := os.Open(mountPoint)
	if err != nil {
		return nil, err
	}
	defer mount.Close()
	handle := binary.NativeEndian.AppendUint64(nil, file.Inode)
	handle = binary.NativeEndian.AppendUint64(handle, file.Subvolume)
	handle = binary.NativeEndian.AppendUint32(handle, file.Generation)
	fileHandle := unix.NewFileHandle(handleWithoutParent, handle)
	fd, err := unix.OpenByHandleAt(int(mount.Fd()), fileHandle, flags|unix.O_CLOEXEC)
	if err != nil {
		return nil, opaqueError{fmt.Errorf("inode %d of its btrfs subvolume %d cannot be opened: %w",
			file.Inode, file.Subvolume, err)}
	}
	return os.NewFile(uintptr(fd), "btrfs file"), nil
}

// subvolumePaths returns the path of each from the mount point.
func subvolumePaths(subvolumes []diskmap.BtrfsSubvolume) (paths []string, err error) {
	for _, subvolume := range subvolumes {
		top, err := openBtrfsFile(subvolume.BtrfsFile, os.O_RDONLY)
		if err != nil {
			return nil, err
		}
		path, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", top.Fd()))
		if err := errors.Join(err, top.Close()); err != nil {
			return nil, err
		}
		path, err = filepath.Rel(mountPoint, path)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// withWritableSubvolumes lets work change read-only snapshots too.
func withWritableSubvolumes(subvolumes []diskmap.BtrfsSubvolume, work func() error) error {
	const readOnlyFlag = 0x2
	setFlags := func(flags uint64) error {
		for _, subvolume := range subvolumes {
			if !subvolume.ReadOnly {
				continue
			}
			top, err := openBtrfsFile(subvolume.BtrfsFile, os.O_RDONLY)
			if err != nil {
				return err
			}
			err = ioctl(top, btrfsSubvolSetFlags, unsafe.Pointer(&flags))
			if err := errors.Join(err, top.Close()); err != nil {
				return fmt.Errorf("changing the flags of btrfs subvolume %d: %w",
					subvolume.Subvolume, err)
			}
		}
		return nil
	}
	if err := setFlags(0); err != nil {
		return err
	}
	workErr := work()
	if err := setFlags(readOnlyFlag); err != nil {
		return err
	}
	return workErr
}

// awaitDeletions wakes the kernel's cleaner, and gives it a moment.
func awaitDeletions() error {
	mount, err := os.Open(mountPoint)
	if err != nil {
		return err
	}
	defer mount.Close()
	if err := ioctl(mount, btrfsSync, nil); err != nil {
		return err
	}
	time.Sleep(time.Second)
	return nil
}

// rewrite moves pieces of files to new extents, which frees the old ones.
func rewrite(pieces []diskmap.BtrfsPiece) error {
	for _, piece := range pieces {
		if err := rewritePiece(piece); err != nil {
			return opaqueError{fmt.Errorf(
				"its btrfs holds parts of deleted data, which cannot be freed: %w", err)}
		}
	}
	return nil
}

func rewritePiece(piece diskmap.BtrfsPiece) error {
	if piece.Reserved {
		return punchHole(piece)
	}
	file, err := openBtrfsFile(piece.File, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	// Only when asked to compress does defragmentation move every extent. Unlike a
	// write, it keeps the file's times and capabilities.
	const (
		compressFlag = 0x1
		zlib         = 1
	)
	// This is the kernel's struct btrfs_ioctl_defrag_range_args.
	request := struct {
		start, length, flags   uint64
		threshold, compression uint32
		_                      [4]uint32
	}{
		start:       uint64(piece.Start),
		length:      uint64(piece.Len()),
		flags:       compressFlag,
		compression: zlib,
	}
	return ioctl(file, btrfsDefragRange, unsafe.Pointer(&request))
}

// punchHole turns a range that was only reserved into a hole, which reads the same.
func punchHole(piece diskmap.BtrfsPiece) error {
	file, err := openBtrfsFile(piece.File, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	if err := unix.Fallocate(int(file.Fd()), mode, piece.Start, piece.Len()); err != nil {
		return err
	}
	return os.Chtimes(fmt.Sprintf("/proc/self/fd/%d", file.Fd()), time.Time{}, info.ModTime())
}

func ioctl(file *os.File, request uintptr, argument unsafe.Pointer) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(argument))
	if errno != 0 {
		return errno
	}
	return nil
}
