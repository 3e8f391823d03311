package scrub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/guest/mapper"
	"github.com/mirage/mirage/pkg/internal/guest/rootfs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize"
	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// diskPath is the helper's third disk.
const diskPath = "/dev/vdc"

// opaqueError says why a volume's content cannot be told from its free space. Any other
// error ends the whole call.
type opaqueError struct{ error }

type scrubber struct {
	wire.Scrub
	disk   *os.File
	result wire.Scrubbed
	// partitioned says that the disk is more than one volume.
	partitioned bool
}

// Disk cleans the helper's third disk, and returns the ranges of it that are in use.
func Disk(ctx context.Context, request wire.Scrub) (wire.Scrubbed, byterange.Set, error) {
	disk, err := os.OpenFile(diskPath, os.O_RDWR, 0)
	if err != nil {
		return wire.Scrubbed{}, nil, err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return wire.Scrubbed{}, nil, err
	}
	layout := diskmap.ReadLayout(disk, size)
	s := scrubber{Scrub: request, disk: disk, partitioned: len(layout.Tables) > 0}
	used := [][]byterange.Range{layout.Tables}
	for _, volume := range layout.Volumes {
		ranges, err := s.scrubVolume(ctx, volume)
		if opaque, ok := errors.AsType[opaqueError](err); ok {
			s.result.Opaque = append(s.result.Opaque, wire.OpaqueVolume{
				Name:   volume.Name,
				Cause:  opaque.Error(),
				Pieces: volume.Pieces,
			})
		} else if err != nil {
			return wire.Scrubbed{}, nil, fmt.Errorf("on %s: %w", volume.Name, err)
		}
		used = append(used, ranges)
	}
	return s.result, byterange.Union(used...), disk.Sync()
}

func (s *scrubber) scrubVolume(ctx context.Context, volume diskmap.Volume) (byterange.Set, error) {
	if volume.Err == nil && volume.Kind.IsFileSystem() {
		if err := s.cleanFileSystem(ctx, volume); err != nil {
			return nil, err
		}
	}
	used, err := volume.Used()
	if err != nil {
		return nil, opaqueError{err}
	}
	return used, nil
}

func (s *scrubber) cleanFileSystem(ctx context.Context, volume diskmap.Volume) (err error) {
	device := diskPath
	if s.partitioned {
		mapped, mapErr := mapper.Map(diskPath, volume)
		if mapErr != nil {
			return mapErr
		}
		defer func() { err = errors.Join(err, mapped.Remove()) }()
		device = mapped.Path
	}
	fs := fileSystem{device: device, kind: volume.Kind, disk: s.disk}
	if volume.Kind == diskmap.Btrfs {
		return s.cleanBtrfs(ctx, fs, volume)
	}
	return fs.whileMounted(func() error {
		return s.removePrivate(fs, volume, []string{"."}, s.Everywhere)
	})
}

// removePrivate cleans a mounted file system. tops are the folders that may be a system's root.
func (s *scrubber) removePrivate(
	fs fileSystem, volume diskmap.Volume, tops []string, everywhere bool,
) error {
	root, err := os.OpenRoot(mountPoint)
	if err != nil {
		return err
	}
	defer root.Close()
	cleaner := sanitize.Cleaner{
		Publish:     s.Publish,
		NoAgent:     s.NoAgent,
		BeforeWrite: fs.makeWritable,
	}
	for _, top := range tops {
		if err := cleaner.CleanLinux(root, top); err != nil {
			return err
		}
	}
	if everywhere {
		if err := cleaner.RemoveAuthorityEverywhere(root); err != nil {
			return err
		}
	}
	var name string
	if s.partitioned {
		name = volume.Name
	}
	var more int
	s.result.Removed, more = appendFiles(s.result.Removed, name, cleaner.Removed)
	s.result.MoreRemoved += more
	s.result.Kept, _ = appendFiles(s.result.Kept, name, cleaner.Kept)
	return nil
}

// appendFiles adds items to files up to wire.MaxScrubbedFiles, and counts those left out.
func appendFiles(
	files []wire.PrivateFile, volume string, items []sanitize.Item,
) (all []wire.PrivateFile, omitted int) {
	room := min(len(items), wire.MaxScrubbedFiles-len(files))
	for _, item := range items[:room] {
		files = append(files, wire.PrivateFile{
			Kind:   item.Kind,
			Volume: volume,
			Path:   wire.Printable(item.Path),
		})
	}
	return files, len(items) - room
}

// Pack writes the file system on the helper's third disk as a tar.
func Pack(w io.Writer) error {
	disk, err := os.Open(diskPath)
	if err != nil {
		return err
	}
	defer disk.Close()
	fs := fileSystem{device: diskPath, kind: diskmap.Ext4, disk: disk}
	return fs.whileMounted(func() error { return rootfs.Pack(w, mountPoint) })
}
