package wire

// CallMountVolume mounts the disk of a volume, unless it is mounted there already. A volume
// that is empty first gets what the guest's own disk has at that path.
const CallMountVolume Call[MountVolume, None] = "mount.volume"

// MountVolume names a disk by its serial number.
type MountVolume struct {
	Serial, Guest string
	ReadOnly      bool
}
