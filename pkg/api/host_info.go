package api

// HostInfo describes the host, and checks what it can run.
const HostInfo Operation[HostInfoArgs, HostInfoResult] = "host_info"

// HostInfoArgs are the arguments of host_info.
type HostInfoArgs struct {
	Report bool `json:"report,omitempty" desc:"Also return a text for a bug report."`
	Verify bool `json:"verify,omitempty" desc:"Also check every byte of saved memories. Slow."`
}

// HostInfoResult is the result of host_info.
type HostInfoResult struct {
	Version           string      `json:"version" desc:"Mirage's version."`
	OS                string      `json:"os" desc:"The host's system: linux or darwin."`
	Arch              Arch        `json:"arch" desc:"The architecture that it runs at full speed."`
	CPUs              int         `json:"cpus" desc:"Its processors."`
	MemoryMB          int         `json:"memory_mb" desc:"Its memory in MiB."`
	AvailableMemoryMB int         `json:"available_memory_mb" desc:"Memory that a new VM could have."`
	FreeDiskMB        int64       `json:"free_disk_mb" desc:"Free space for VMs in MiB."`
	Home              string      `json:"home" desc:"Mirage's state directory."`
	Log               string      `json:"log" desc:"The log of the MCP server and its worker."`
	Driver            string      `json:"driver,omitempty" desc:"qemu or vz."`
	Accelerator       string      `json:"accelerator,omitempty" desc:"kvm, vz, or tcg for emulation."`
	Interfaces        []string    `json:"interfaces" desc:"Network interfaces that are up, for bridged:IFACE."`
	OK                bool        `json:"ok" desc:"Whether no check has failed."`
	Checks            []HostCheck `json:"checks" desc:"What works here and what does not."`
	Report            string      `json:"report,omitempty" desc:"The text for a bug report, which holds no secrets."`
}

// HostCheck is one finding about the host.
type HostCheck struct {
	Check  string  `json:"check" desc:"What was looked at."`
	Status Verdict `json:"status" desc:"How it stands." enum:"ok,warning,absent,failed"`
	Detail string  `json:"detail" desc:"What was found, and what to do about it."`
}

// Verdict is the outcome of a HostCheck.
type Verdict string

// The verdicts. CheckAbsent is for an ability that a host may well lack.
const (
	CheckPassed  Verdict = "ok"
	CheckWarning Verdict = "warning"
	CheckAbsent  Verdict = "absent"
	CheckFailed  Verdict = "failed"
)
