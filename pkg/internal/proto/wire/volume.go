package wire

// CallMountVolume mounts the disk of a volume, unless it is mounted there already. A volume
// that is empty first gets what the guest's own disk has at that path.
const CallMountVolume Call[MountVolume, None] = "mount.volume"

// MountVolume names a disk by its serial number.
type MountVolume struct {
	Serial, Guest string
	ReadOnly      bool
}

// CallSyncVolumes writes what is cached for the volumes. It fails with no_space if the host has
// not stored all that was written to them.
const CallSyncVolumes Call[None, None] = "mount.sync"
