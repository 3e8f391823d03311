package agent

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/mounts"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// AttachedMountFlags are those of a disk that is only looked at.
const AttachedMountFlags = unix.MS_RDONLY | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOSUID

// MountAttached mounts an ext4 that follows the guest's root and its modules. The kernel replays
// the journal first, which writes only to the copy that the host has attached.
func (m *Linux) MountAttached(index int, dir string) (unclean bool, err error) {
	if !m.Managed {
		return false, errdefs.New(api.CodeUnsupported, "only a guest that Mirage booted can be a helper")
	}
	// The rest of the boot loads modules. Later on, it would take them from this disk.
	m.FinishBoot()
	device := fmt.Sprintf("/dev/vd%c", 'c'+index)
	unclean, err = needsRecovery(device)
	if err != nil {
		return false, err
	}
	// A disk can ask for a kernel panic at its first error.
	if err := unix.Mount(device, dir, "ext4", AttachedMountFlags, "errors=continue"); err != nil {
		return false, errdefs.New(api.CodeCorrupt, "the disk's file system is damaged: %w", err).
			WithHint("Read an earlier snapshot.")
	}
	return unclean, nil
}

// CoverFolder hides what a folder has behind an empty one. A path that is no folder is left alone.
func (m *Linux) CoverFolder(dir string) error {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil //nolint:nilerr // there is nothing to hide
	}
	return unix.Mount("none", dir, "tmpfs", AttachedMountFlags, "mode=755")
}

// MountVolume mounts the disk of a named volume.
func (m *Linux) MountVolume(volume wire.MountVolume, uid, gid int) error {
	return m.PlaceVolume(mounts.Volume{MountVolume: volume, UID: uid, GID: gid, Open: mounts.OpenDisk})
}

// needsRecovery reads the flag that an ext4 has while it is mounted for writing.
func needsRecovery(device string) (bool, error) {
	const (
		// incompatibleFeatures is the offset of that field of the superblock on the disk.
		incompatibleFeatures = 1024 + 0x60
		recoverFeature       = 0x4
	)
	disk, err := os.Open(device)
	if err != nil {
		return false, err
	}
	defer disk.Close()
	// A helper is forked from a memory that was saved with a blank disk in this place.
	if err := unix.IoctlSetInt(int(disk.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return false, fmt.Errorf("dropping the disk's cache: %w", err)
	}
	var features [1]byte
	_, err = disk.ReadAt(features[:], incompatibleFeatures)
	return features[0]&recoverFeature != 0, err
}
