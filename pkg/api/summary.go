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
	MadeBy   *Maker      `json:"made_by,omitempty" desc:"Who made it. Only vm_list and vm_info say."`
	Expires  time.Time   `json:"expires,omitzero" desc:"When it will be deleted."`
	Deleted  time.Time   `json:"deleted,omitzero" desc:"When it went to the trash."`

	Labels map[string]string `json:"labels,omitempty" desc:"Its labels, by key. Only vm_list and vm_info say."`
}

// Maker is who made a VM. An agent is told only the kind of a caller other than itself.
type Maker struct {
	Kind    MakerKind `json:"kind" desc:"A person at the command line, or an agent." enum:"person,agent"`
	Caller  string    `json:"caller,omitempty" desc:"The person's account, or the agent as the audit trail names it."`
	Profile string    `json:"profile,omitempty" desc:"The agent's profile."`
	Program string    `json:"program,omitempty" desc:"What the agent's client calls itself. Untrusted."`
	Folder  string    `json:"folder,omitempty" desc:"The host folder that the maker worked in, if you may read it."`
}

// MakerKind says what made a VM.
type MakerKind string

// The kinds.
const (
	MadeByPerson MakerKind = "person"
	MadeByAgent  MakerKind = "agent"
)

// VMResult is the result of a call that changes one VM.
type VMResult struct {
	VMSummary
	Notices []string `json:"notices,omitempty" desc:"What differs from what was asked, or is worth knowing."`
}
