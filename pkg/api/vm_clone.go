package api

import "fmt"

// VMClone copies a VM or a snapshot, and forks one that runs.
const VMClone Operation[CloneArgs, CloneResult] = "vm_clone"

// CloneArgs are the arguments of vm_clone.
type CloneArgs struct {
	Source string `json:"source" desc:"The VM to copy, VM@SNAPSHOT, or an image." min:"1" max:"512" holds:"text"`
	Name   string `json:"name" desc:"Name for the copy." pattern:"name"`
	Count  int    `json:"count,omitempty" desc:"Make this many copies, called NAME-1 to NAME-count." min:"1" max:"1000"`
	Start  bool   `json:"start,omitempty" desc:"Start them. Else they are stopped, or suspended if the source ran."`
	DefaultsArgs
	MachineArgs
	LifetimeArgs
	LeaseArgs
}

// CloneResult is the result of vm_clone.
type CloneResult struct {
	VMs     []VMSummary `json:"vms" desc:"The new VMs."`
	PauseMS float64     `json:"pause_ms,omitempty" desc:"How long a running source stood still."`
	Notices []string    `json:"notices,omitempty" desc:"What differs from what was asked, or is worth knowing."`
}

// Names returns the names of the copies.
func (a CloneArgs) Names() []string {
	if a.Count == 0 {
		return []string{a.Name}
	}
	names := make([]string, a.Count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", a.Name, i+1)
	}
	return names
}
