package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Volume is the source of a named volume.
type Volume struct {
	wire.MountVolume
	// UID and GID get a new volume for which the image has no folder.
	UID, GID int
	// Open mounts the disk that has a serial number at dir, for writing.
	Open func(serial, dir string) error
}

// PlaceVolume mounts a volume, unless it is mounted there already. KeepMounts unmounts it.
func (t *Table) PlaceVolume(volume Volume) error {
	hasFolder := !t.isInHostFolder(volume.Guest) && isFolder(volume.Guest)
	return t.PlaceDisk(Disk{
		Guest: volume.Guest,
		ID:    volume.Serial,
		Mount: func(dir string) error { return volume.mountAt(dir, hasFolder) },
	})
}

// isInHostFolder reports whether a guest path shows the host's files, which no volume begins with.
func (t *Table) isInHostFolder(guest string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	outer := t.outerOf(&entry{guest: guest})
	return outer != nil && outer.hostFiles() != nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// mountAt fills an empty volume where no program sees it, and then shows it at dir.
func (v Volume) mountAt(dir string, hasFolder bool) error {
	stage, err := os.MkdirTemp("/dev", ".mirage-")
	if err != nil {
		return err
	}
	defer os.Remove(stage)
	if err := v.Open(v.Serial, stage); err != nil {
		return err
	}
	defer detach(stage)
	if err := v.prepare(stage, dir, hasFolder); err != nil {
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
func (v Volume) prepare(top, folder string, hasFolder bool) error {
	// Programs such as PostgreSQL's initdb refuse a folder that has anything in it. e2fsck makes
	// lost+found again if it needs one, and then it is not empty.
	_ = unix.Rmdir(filepath.Join(top, "lost+found"))
	if err := resumeSeeding(top); err != nil {
		return err
	}
	if hasFolder {
		return seedIfEmpty(top, folder)
	}
	return giveIfUnused(top, v.UID, v.GID)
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
