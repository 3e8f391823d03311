package api

import "time"

// VMSummary is what every result says of a VM.
type VMSummary struct {
	Name     string      `json:"name" desc:"The VM's name."`
	ID       string      `json:"id" desc:"Its id, which serves as a name too."`
	State    State       `json:"state" desc:"creating, stopped, starting, running, paused, suspended, crashed, broken, or in a fleet unreachable."`
	Host     string      `json:"host,omitempty" desc:"The host that has it, in a fleet."`
	Reason   string      `json:"reason,omitempty" desc:"Why it is in that state, if nobody asked for it."`
	Source   string      `json:"source,omitempty" desc:"What it was made from."`
	OS       OS          `json:"os,omitempty" desc:"linux, macos or other."`
	Arch     Arch        `json:"arch,omitempty" desc:"amd64 or arm64."`
	CPUs     int         `json:"cpus" desc:"Processors."`
	MemoryMB int         `json:"memory_mb" desc:"Memory in MiB."`
	DiskMB   int         `json:"disk_mb" desc:"Size of its disk in MiB, as the guest sees it."`
	Net      NetworkMode `json:"net,omitempty" desc:"Network mode."`
	Created  time.Time   `json:"created,omitzero" desc:"When it was made."`
	Expires  time.Time   `json:"expires,omitzero" desc:"When it will be deleted."`
	Deleted  time.Time   `json:"deleted,omitzero" desc:"When it went to the trash."`
}

// VMResult is the result of a call that changes one VM.
type VMResult struct {
	VMSummary
	Notices []string `json:"notices,omitempty" desc:"What differs from what was asked, or is worth knowing."`
}
