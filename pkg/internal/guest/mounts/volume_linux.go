package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Volume is a named volume that the host wants mounted.
type Volume struct {
	wire.MountVolume
	// UID and GID get a new volume for which the image has no folder.
	UID, GID int
	// Open mounts the disk that has a serial number at dir, for writing.
	Open func(serial, dir string) error
}

// volumeDisk is the source of a named volume.
type volumeDisk struct {
	Volume
	table *Table
	// hadFolder says that the guest had a folder at the path before the table made a mount point.
	hadFolder bool
}

// PlaceVolume mounts a volume, unless it is mounted there already. KeepMounts unmounts it.
func (t *Table) PlaceVolume(volume Volume) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	hadFolder := !t.isInHostFolder(volume.Guest) && isFolder(volume.Guest)
	wanted := &entry{guest: volume.Guest, source: volumeDisk{Volume: volume, table: t, hadFolder: hadFolder}}
	_, err := t.put(wanted, func(old *entry) bool {
		mounted, isVolume := old.source.(volumeDisk)
		return isVolume && mounted.Serial == volume.Serial
	})
	return err
}

// SyncVolumes writes out the volumes. Unlike sync(2), it reports a write that has failed, as
// one does when the host's disk is full.
func (t *Table) SyncVolumes() error {
	t.changing.Lock()
	defer t.changing.Unlock()
	for _, e := range t.entries {
		volume, isVolume := e.source.(volumeDisk)
		if !isVolume || volume.ReadOnly || !e.isAttached() {
			continue
		}
		if err := syncFileSystem(e.dir); err != nil {
			return errdefs.New(api.CodeNoSpace, "the volume at %s could not store all writes: %w", e.guest, err)
		}
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// mount fills an empty volume where no program sees it, and then shows it at dir.
func (v volumeDisk) mount(dir string) error {
	stage, err := os.MkdirTemp("/dev", ".mirage-")
	if err != nil {
		return err
	}
	defer os.Remove(stage)
	if err := v.Open(v.Serial, stage); err != nil {
		return err
	}
	defer detach(stage)
	if err := v.prepare(stage, dir); err != nil {
		return fmt.Errorf("filling the new volume: %w", err)
	}
	if err := bind(stage, dir); err != nil {
		return err
	}
	if !v.ReadOnly {
		return nil
	}
	if err := unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
		detach(dir)
		return os.NewSyscallError("mount", err)
	}
	return nil
}

// prepare gives the volume at top what it has to begin with, if it is empty.
func (v volumeDisk) prepare(top, folder string) error {
	// Programs such as PostgreSQL's initdb refuse a folder that has anything in it. e2fsck makes
	// lost+found again if it needs one, and then it is not empty.
	_ = unix.Rmdir(filepath.Join(top, "lost+found"))
	if err := resumeSeeding(top); err != nil {
		return err
	}
	// No volume begins with the host's files, not even if their mount came later.
	inHostFolder := v.table.isInHostFolder(v.Guest)
	if v.hadFolder && !inHostFolder {
		return seedIfEmpty(top, folder)
	}
	return giveIfUnused(top, v.UID, v.GID, inHostFolder)
}

// OpenDisk is the Open of a guest whose volumes are virtio disks.
func OpenDisk(serial, dir string) error {
	paths, _ := filepath.Glob("/sys/block/vd*/serial") // the pattern is valid
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil || strings.TrimSpace(string(content)) != serial {
			continue
		}
		device := "/dev/" + filepath.Base(filepath.Dir(path))
		// Zeroing the inode tables would fill a sparse disk.
		const options = "noinit_itable,errors=remount-ro"
		return os.NewSyscallError("mount "+device, unix.Mount(device, dir, "ext4", unix.MS_LAZYTIME, options))
	}
	return fmt.Errorf("no disk has the serial number %s", serial)
}
