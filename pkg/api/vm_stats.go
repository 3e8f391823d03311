package api

// VMStats measures what running VMs use.
const VMStats Operation[StatsArgs, StatsResult] = "vm_stats"

// StatsArgs are the arguments of vm_stats.
type StatsArgs struct {
	Names []string `json:"names,omitempty" desc:"The VMs to measure, from vm_list. Leave out for all that run or are paused." pattern:"name" max:"1000"`
}

// StatsResult is the result of vm_stats.
type StatsResult struct {
	VMs     []VMUsage `json:"vms" desc:"The VMs, in order of name."`
	Notices []string  `json:"notices,omitempty" desc:"Why a VM could not be measured."`
}

// VMUsage is what one VM uses. A figure that cannot be had is left out.
type VMUsage struct {
	Name       string   `json:"name" desc:"The VM."`
	State      State    `json:"state" desc:"Its state. One that is not live has no figures."`
	CPUs       int      `json:"cpus" desc:"How many CPUs it has."`
	CPUPercent *float64 `json:"cpu_percent,omitempty" desc:"Its load over half a second. One busy CPU is 100."`

	MemoryBytes     uint64  `json:"memory_bytes" desc:"Size of its memory."`
	MemoryUsedBytes *uint64 `json:"memory_used_bytes,omitempty" desc:"Memory in use, without caches, as the guest says."`
	HostMemoryBytes *uint64 `json:"host_memory_bytes,omitempty" desc:"Host memory that it takes, with what it shares with its clones."`

	DiskUsedBytes    *uint64 `json:"disk_used_bytes,omitempty" desc:"Space in use on its root file system, as the guest says."`
	DiskReadBytes    *uint64 `json:"disk_read_bytes,omitempty" desc:"Bytes read from its disks so far."`
	DiskWrittenBytes *uint64 `json:"disk_written_bytes,omitempty" desc:"Bytes written to its disks so far."`

	NetReceivedBytes *uint64 `json:"net_received_bytes,omitempty" desc:"Bytes that its network card has received so far."`
	NetSentBytes     *uint64 `json:"net_sent_bytes,omitempty" desc:"Bytes that its network card has sent so far."`
}
