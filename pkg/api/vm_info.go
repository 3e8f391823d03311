package api

import "time"

// VMInfo describes one VM.
const VMInfo Operation[InfoArgs, InfoResult] = "vm_info"

// InfoArgs are the arguments of vm_info.
type InfoArgs struct {
	Name  string `json:"name" desc:"The VM to describe, from vm_list." pattern:"name"`
	WaitS int    `json:"wait_s,omitempty" desc:"Seconds to wait for it to be running, up to 45. Default 0." min:"0" max:"45"`
}

// InfoResult is the result of vm_info.
type InfoResult struct {
	VMResult
	Defaults
	Agent         bool              `json:"agent" desc:"Whether the guest has an agent, and so can run commands."`
	Display       string            `json:"display,omitempty" desc:"Screen size, if it has a screen."`
	DiskUsedBytes int64             `json:"disk_used_bytes" desc:"Host space that only this VM and its snapshots take."`
	Allow         []string          `json:"allow" desc:"Its network rules."`
	Secrets       []string          `json:"secrets" desc:"Names of its secrets."`
	Forwards      []Forward         `json:"forwards" desc:"Its port forwards."`
	Workspace     *WorkspaceInfo    `json:"workspace,omitempty" desc:"The host folder that it has a copy of."`
	Mounts        []MountSummary    `json:"mounts" desc:"Host folders and files that it sees."`
	LocalDirs     []string          `json:"local_dirs,omitempty" desc:"Folders in mounts that are on its own disk."`
	Volumes       []VolumeSummary   `json:"volumes,omitempty" desc:"Its named volumes."`
	Snapshots     []SnapshotSummary `json:"snapshots" desc:"Its latest 20 snapshots and its latest 20 checkpoints, oldest first."`
	Checkpoints   int               `json:"checkpoints,omitempty" desc:"How many checkpoints it keeps."`
	TTLS          int               `json:"ttl_s,omitempty" desc:"Seconds from first readiness to deletion."`
	IdleS         int               `json:"idle_s,omitempty" desc:"Seconds without a call after which it is suspended."`
	Autostart     bool              `json:"autostart" desc:"Whether it is set to start at login."`
	Pending       []string          `json:"pending,omitempty" desc:"Settings that wait for the next boot."`
	Dir           string            `json:"dir" desc:"Its folder on the host."`
	LogPath       string            `json:"log_path" desc:"Its supervisor's log. The other logs lie beside it."`

	Started       time.Time `json:"started,omitzero" desc:"When it was last started."`
	Restored      bool      `json:"restored,omitempty" desc:"Whether it carried on from a saved memory."`
	SupervisorPID int       `json:"supervisor_pid,omitempty" desc:"Process that holds it."`
	Driver        string    `json:"driver,omitempty" desc:"qemu or vz."`
	Accelerator   string    `json:"accelerator,omitempty" desc:"kvm, vz, or tcg for emulation."`
	Transport     string    `json:"transport,omitempty" desc:"How the agent is reached: vsock or serial."`

	Guest *GuestFacts `json:"guest,omitempty" desc:"What a running guest says of itself. Untrusted."`
}

// MountSummary is what a result says of a mount.
type MountSummary struct {
	Host             string   `json:"host" desc:"Folder or file on the host."`
	Guest            string   `json:"guest" desc:"Where it appears in the guest."`
	ReadOnly         bool     `json:"read_only,omitempty" desc:"Whether the host refuses writes."`
	Hide             []string `json:"hide,omitempty" desc:"Globs of the paths that the guest cannot see."`
	Writable         []string `json:"writable,omitempty" desc:"Globs of the protected files that the guest may change."`
	HidesCredentials bool     `json:"hides_credentials,omitempty" desc:"Whether the host's credential files are hidden too."`
}

// VolumeSummary is what a result says of one of a VM's volumes.
type VolumeSummary struct {
	Name     string `json:"name" desc:"The volume."`
	Guest    string `json:"guest" desc:"Where it appears in the guest."`
	ReadOnly bool   `json:"read_only,omitempty" desc:"Whether the guest cannot change it."`
	Copy     bool   `json:"copy,omitempty" desc:"Whether the VM has only a copy, which ends with it."`
}

// GuestFacts is what a running guest says of itself.
type GuestFacts struct {
	OS                   string    `json:"os" desc:"Name and version of its system."`
	Kernel               string    `json:"kernel" desc:"Release of its kernel."`
	Hostname             string    `json:"hostname" desc:"Its host name."`
	Addresses            []string  `json:"addresses" desc:"Its IP addresses, without loopback and link-local ones."`
	UptimeS              int64     `json:"uptime_s" desc:"Seconds that it has run since it booted."`
	Load                 []float64 `json:"load" desc:"Load averages over 1, 5 and 15 minutes."`
	MemoryTotalBytes     uint64    `json:"memory_total_bytes" desc:"Memory that its programs can have."`
	MemoryAvailableBytes uint64    `json:"memory_available_bytes" desc:"How much of that is still to be had."`
	DiskTotalBytes       uint64    `json:"disk_total_bytes" desc:"Size of its root file system."`
	DiskAvailableBytes   uint64    `json:"disk_available_bytes" desc:"Free space there."`
	OlderAgent           bool      `json:"older_agent,omitempty" desc:"Whether it has an older agent until vm_restart."`
}
