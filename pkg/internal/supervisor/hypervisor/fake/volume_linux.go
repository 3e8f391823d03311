package fake

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/mounts"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// volumesDir has the files of each volume, in a folder that is named after its serial number.
// They are a part of the guest's memory, and a sync writes them to the volume's disk.
const volumesDir = "/.volumes"

// unpackVolumes reads the disks of the volumes into the root that is being put together.
func unpackVolumes(disks []hypervisor.Disk) error {
	for _, disk := range disks {
		if disk.Serial == "" {
			continue
		}
		dir := path.Join(newRoot, volumesDir, disk.Serial)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		err := readArchive(disk.Path, func(archive io.Reader) error { return unpack(archive, dir) })
		// A volume that is no archive yet has the supervisor's empty ext4.
		if err != nil && !errors.Is(err, gzip.ErrHeader) {
			return err
		}
	}
	return nil
}

func unpack(archive io.Reader, dir string) error {
	tar := exec.Command(busybox, "tar", "-x", "-C", dir) //nolint:noctx // a power cut ends it
	tar.Stdin = archive
	if output, err := tar.CombinedOutput(); err != nil {
		return fmt.Errorf("tar: %w: %s", err, output)
	}
	return nil
}

// MountVolume shows the folder of a volume, in place of its disk.
func (s *system) MountVolume(volume wire.MountVolume, _, _ int) error {
	open := func(serial, dir string) error {
		return unix.Mount(path.Join(volumesDir, serial), dir, "", unix.MS_BIND, "")
	}
	return s.PlaceVolume(mounts.Volume{MountVolume: volume, Open: open})
}

// showsVolume reports whether a volume is what is mounted at a guest's path.
func (b *boot) showsVolume(dir string) bool {
	shown, err := os.Stat(b.path(dir))
	if err != nil {
		return false
	}
	entries, _ := os.ReadDir(b.path(volumesDir))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && os.SameFile(info, shown) {
			return true
		}
	}
	return false
}
