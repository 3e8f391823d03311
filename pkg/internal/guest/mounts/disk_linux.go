package mounts

// Disk is a file system on a block device, and its place.
type Disk struct {
	Guest string
	// ID tells it from another disk, and from the same disk with other options.
	ID string
	// Mount mounts it at dir, which exists. The table calls it again whenever a mount around
	// it comes or goes, and processes may then still be using the earlier mount.
	Mount func(dir string) error
}

func (d Disk) mount(dir string) error { return d.Mount(dir) }

// PlaceDisk mounts a disk, unless it is mounted there already. KeepMounts unmounts it.
func (t *Table) PlaceDisk(disk Disk) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	_, err := t.put(&entry{guest: disk.Guest, source: disk}, func(old *entry) bool {
		mounted, isDisk := old.source.(Disk)
		return isDisk && mounted.ID == disk.ID
	})
	return err
}
