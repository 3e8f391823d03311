package vm

// Bundle is a whole machine at one moment. A VM, a snapshot, an image and a
// warm template are each a folder with a Bundle and the files that it names.
type Bundle struct {
	Config   Config   `json:"config"`
	Identity Identity `json:"identity,omitzero"`
	Files    Files    `json:"files"`
	// Memory is set when the machine can carry on rather than boot.
	Memory *Memory `json:"memory,omitempty"`
	// VolumeDisks has the content of Config.Volumes. A snapshot and a suspended VM have them all.
	// Any other VM has only those that it does not write: see Volume.IsWritten.
	VolumeDisks []VolumeDisk `json:"volume_disks,omitempty" since:"1"`
	// Workspace is set if the disk has a copy of a host folder. Images and exports lack it.
	Workspace *Workspace `json:"workspace,omitempty" since:"1"`
	// Inherited says that the guest still has the SSH host keys and the boot id of its
	// source. The first start replaces them.
	Inherited bool `json:"inherited,omitempty" since:"1"`
	// Anonymous says that a template has no such keys or id yet, so its forks have nothing to replace.
	Anonymous bool `json:"anonymous,omitempty" since:"1"`
}

// OfDisks returns the bundle that an image of the machine gets: its root disk and NVRAM, to boot
// cold from, and none of its access to the host.
func (b Bundle) OfDisks() Bundle {
	return Bundle{
		Config:   b.Config.Portable(),
		Identity: b.Identity.OfDisk(),
		Files:    Files{Disk: b.Files.Disk, NVRAM: b.Files.NVRAM, Unsynced: b.Files.Unsynced},
	}
}

// Identity is how a guest knows its machine. A saved memory needs the one that it was saved with.
type Identity struct {
	MAC string `json:"mac,omitempty"`
	// Machine is the hypervisor's opaque machine identifier, if it has one.
	Machine []byte `json:"machine,omitempty"`
	// Model is the Mac hardware model.
	Model []byte `json:"model,omitempty"`
}

// OfDisk returns the part that belongs to the installed system, which every copy of its disk
// keeps. Only macOS has one: it does not boot on another model, and from 26.4 on it shows
// Setup Assistant on another machine.
func (i Identity) OfDisk() Identity {
	if len(i.Model) == 0 {
		return Identity{}
	}
	return Identity{Machine: i.Machine, Model: i.Model}
}

// Files names a bundle's files, relative to its folder. A name stands for one
// content wherever it appears, so bundles share files by hard links.
type Files struct {
	// Disk is the top of the root disk: NAME.raw, or NAME.qcow2 whose header
	// names the layer below it.
	Disk string `json:"disk"`
	// NVRAM is the EFI variable store, or a Mac's auxiliary storage.
	NVRAM string `json:"nvram,omitempty"`
	// Writable says that Disk and NVRAM belong to this bundle alone. Without it
	// they are frozen, and a start first puts private copies in their place.
	Writable bool `json:"writable,omitempty"`
	// Unsynced says that Disk was taken from a guest that had not flushed its caches.
	// Without that guest's memory it is as after a power cut.
	Unsynced bool `json:"unsynced,omitempty" since:"1"`

	// AgentBuild names the agent on the Disk of a macOS guest, if that is known.
	AgentBuild string `json:"agent_build,omitempty" since:"1"`

	// Kernel, Initrd and Modules are the files of BootKernel.
	Kernel  string `json:"kernel,omitempty"`
	Initrd  string `json:"initrd,omitempty"`
	Modules string `json:"modules,omitempty"`
	// ISO is the installer in the guest's drive.
	ISO string `json:"iso,omitempty"`
	// Seed is a read-only disk for cloud-init.
	Seed string `json:"seed,omitempty"`
	// Password is the file with the password of a macOS guest's administrator.
	Password string `json:"password,omitempty"`
}

// The notices for a disk that is Unsynced: when it is taken, and when it boots.
const (
	UnsyncedSaveNotice = "The guest did not flush its caches first. " +
		"Its memory has all that it wrote, but a boot from the disk alone may lack the latest writes."
	UnsyncedBootNotice = "This disk was saved when the guest had not flushed its caches, " +
		"so it is as after a power cut and may lack the latest writes."
)
