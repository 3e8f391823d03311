package vm

import (
	"slices"
	"strconv"
)

// DefaultVolumeMB is the size of a volume that is made at its first use.
const DefaultVolumeMB = 16 << 10

// Volume shows a named volume in the guest.
type Volume struct {
	Name     string `json:"name"`
	Guest    string `json:"guest"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// ID tells the volume from a later one of the same name. It is empty until the volume exists.
	ID string `json:"id,omitempty"`
	// Copy says that the VM has its own copy of the volume, as the run of another VM does. It
	// never touches the volume itself.
	Copy bool `json:"copy,omitempty"`
}

// IsWritten reports whether the guest's writes reach the named volume. Otherwise the guest
// gets a disk in the VM's own folder, so that not even root can change a read-only volume.
func (v Volume) IsWritten() bool { return !v.ReadOnly && !v.Copy }

// WritesVolumes reports whether the guest can change any named volume.
func (c Config) WritesVolumes() bool { return slices.ContainsFunc(c.Volumes, Volume.IsWritten) }

// CopiesOf returns the volumes that a VM inherits from a source that has these.
func CopiesOf(volumes []Volume) []Volume {
	copies := slices.Clone(volumes)
	for i := range copies {
		copies[i].Copy = true
	}
	return copies
}

// VolumeSerial is the serial number of the disk of Config.Volumes[index], by which the guest
// finds it. A file system's UUID would not do, since a volume shares that with its copies.
func VolumeSerial(index int) string { return "mirage-volume-" + strconv.Itoa(index) }

// VolumeDisk is the content of a volume at one moment.
type VolumeDisk struct {
	ID string `json:"id"`
	// Disk is the top of its layers, which are in the bundle's folder.
	Disk string `json:"disk"`
}

// DiskOfVolume returns the top layer that the bundle has of a volume, or "".
func (b Bundle) DiskOfVolume(id string) string {
	for _, volume := range b.VolumeDisks {
		if volume.ID == id {
			return volume.Disk
		}
	}
	return ""
}

// SetDiskOfVolume changes the top layer of a volume. Copies of the bundle keep theirs.
func (b *Bundle) SetDiskOfVolume(id, disk string) {
	isSame := func(volume VolumeDisk) bool { return volume.ID == id }
	others := slices.DeleteFunc(slices.Clone(b.VolumeDisks), isSame)
	b.VolumeDisks = append(others, VolumeDisk{ID: id, Disk: disk})
}

// KeepDisksOfVolumes drops the disks of all volumes but those that keep accepts.
func (b *Bundle) KeepDisksOfVolumes(keep func(Volume) bool) {
	b.VolumeDisks = slices.DeleteFunc(slices.Clone(b.VolumeDisks), func(disk VolumeDisk) bool {
		return !slices.ContainsFunc(b.Config.Volumes, func(volume Volume) bool {
			return volume.ID == disk.ID && keep(volume)
		})
	})
}

// DropMemory forgets the saved memory, and the disks of volumes that only it needed.
func (b *Bundle) DropMemory() {
	b.Memory = nil
	b.KeepDisksOfVolumes(func(volume Volume) bool { return volume.Copy })
}
