package api

// A machine setting is declared once, as a field of one of the structs in this file.
// vm_create, vm_run, vm_clone, vm_import and vm_configure all embed MachineArgs. More
// tags give their commands the flag:
//
//	flag:"name"        its name
//	flag:"name VALUE"  for a text or a list, also what the help calls its value
//	flag:"name size"   for a number of MiB, which then takes 512M or 4G
//	short:"v"          its one-letter form
//	usage:"…"          its line in the help

// MachineArgs shape a VM. Whatever is left out stays as the source has it.
type MachineArgs struct {
	CPUs     int      `json:"cpus,omitempty" desc:"Default: the source's or the host's." min:"1" max:"256" flag:"cpus" usage:"processors"`
	MemoryMB int      `json:"memory_mb,omitempty" desc:"Default: 512 for the default image, else up to 4096." min:"128" max:"4194304" flag:"memory size" usage:"memory, such as 512M or 4G"`
	DiskMB   int      `json:"disk_mb,omitempty" desc:"Size of the sparse disk. It can only grow." min:"64" max:"8388608" flag:"disk-size size" usage:"size of the sparse disk, such as 100G"`
	Display  string   `json:"display,omitempty" desc:"Screen size such as 1280x800, or none." pattern:"^([0-9]+[xX][0-9]+|none)$" holds:"text" flag:"display WxH" usage:"give it a screen of WxH pixels, or none"`
	Net      string   `json:"net,omitempty" desc:"none, public (the usual; no private addresses), allowlist (only allow), open or bridged:IFACE." pattern:"^(none|public|allowlist|open|bridged:.+)$" holds:"text" flag:"net mode" usage:"network mode: none, public, allowlist, open or bridged:IFACE"`
	Allow    []string `json:"allow,omitzero" desc:"All that a new VM may reach: pypi.org, *.github.com:443, 10.0.0.0/8, host.mirage.internal:PORT (the host)." max:"1024" holds:"text" flag:"allow HOST[:PORT]" usage:"let the guest reach a host, *.domain or CIDR; a new VM then reaches no other (repeatable)"`
	Secrets  []string `json:"secrets,omitzero" desc:"Stored secrets' names. The guest sees placeholders." max:"64" holds:"text" flag:"secret NAME" usage:"give the guest the use of a stored secret (repeatable)"`
	MountArgs
	ExtraArgs
}

// MountArgs add host folders, volumes and local folders to a VM.
type MountArgs struct {
	Mounts  []string `json:"mounts,omitzero" desc:"Host paths to add, as HOST:GUEST[:ro], such as .:/work. [] drops all." max:"32" holds:"host_path" flag:"mount HOST:GUEST[:ro]" usage:"show a host folder or file in the guest (repeatable)"`
	Volumes []string `json:"volumes,omitzero" desc:"NAME:GUEST[:ro], a volume that outlives VMs. GUEST alone keeps that part of a mount on the VM's disk." max:"32" holds:"volume" flag:"volume [NAME:]GUEST[:ro]" short:"v" usage:"add a named volume, or without a NAME keep a folder of a mount on the VM's disk (repeatable)"`
	Hide    []string `json:"hide,omitempty" desc:"Globs to hide in the mounts." max:"1000" holds:"text" flag:"hide GLOB" usage:"keep what matches, such as .env, out of the mounts (repeatable)"`
	WritableArg
}

// WritableArg lifts the protection of the host files that the host's tools run or obey.
type WritableArg struct {
	Writable []string `json:"writable,omitzero" desc:"Globs of protected host files (Git hooks) that it may change, if a person approves." max:"1000" holds:"text" flag:"writable GLOB" usage:"let the guest change protected host files that match, such as .git/hooks (repeatable)"`
}

// ExtraArgs turn on the devices and abilities that a VM lacks by default.
type ExtraArgs struct {
	Nested     *bool `json:"nested,omitempty" desc:"Let a Linux guest run VMs." flag:"nested" usage:"let a Linux guest run VMs of its own"`
	Rosetta    *bool `json:"rosetta,omitempty" desc:"Mac host: run x86-64 Linux programs." flag:"rosetta" usage:"on a Mac, let a Linux guest run x86-64 programs"`
	Audio      *bool `json:"audio,omitempty" desc:"Mac host: play on its speakers." flag:"audio" usage:"on a Mac, play the guest's sound"`
	Microphone *bool `json:"microphone,omitempty" desc:"Mac host: use its microphone." flag:"microphone" usage:"on a Mac, give the guest the microphone"`
	Clipboard  *bool `json:"clipboard,omitempty" desc:"Mac host: share its clipboard." flag:"clipboard" usage:"on a Mac, share the clipboard with a SPICE agent in the guest"`
	VNC        *bool `json:"vnc,omitempty" desc:"Mac host: reach the screen by VNC, open to its network." flag:"vnc" usage:"on a Mac, reach the screen by a VNC server, which listens on every interface"`
}

// LifetimeArgs say when a VM ends by itself.
type LifetimeArgs struct {
	TTLS  *int `json:"ttl_s,omitempty" desc:"Delete it this long after it is first ready; 0 for never. Default: the profile's." min:"0" max:"315360000"`
	IdleS *int `json:"idle_s,omitempty" desc:"Suspend it after this long without a call; usually 0, never." min:"0" max:"315360000"`
}

// ArchArg chooses among an image's architectures.
type ArchArg struct {
	Arch Arch `json:"arch,omitempty" desc:"Default: the host's; the other is slow." enum:"amd64,arm64"`
}

// SlotArg is the choice of a call that may meet a Mac's limit of two macOS guests.
type SlotArg struct {
	WaitForSlot bool `json:"wait_for_slot,omitempty" desc:"If two macOS guests run already, wait rather than fail."`
}

// PurgeArg is the choice of a call that would put something in the trash.
type PurgeArg struct {
	Purge bool `json:"purge,omitempty" desc:"Keep nothing in the trash."`
}
