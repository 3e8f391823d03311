package ops

import (
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Summary is what every result says of a VM.
type Summary struct {
	Name     string          `json:"name" desc:"The VM's name."`
	ID       string          `json:"id" desc:"Its id, which serves as a name too."`
	State    api.State       `json:"state" desc:"creating, stopped, starting, running, paused, suspended, crashed, broken, or in a fleet unreachable."`
	Host     string          `json:"host,omitempty" desc:"The host that has it, in a fleet."`
	Reason   string          `json:"reason,omitempty" desc:"Why it is in that state, if nobody asked for it."`
	Source   string          `json:"source,omitempty" desc:"What it was made from."`
	OS       api.OS          `json:"os,omitempty" desc:"linux, macos or other."`
	Arch     api.Arch        `json:"arch,omitempty" desc:"amd64 or arm64."`
	CPUs     int             `json:"cpus" desc:"Processors."`
	MemoryMB int             `json:"memory_mb" desc:"Memory in MiB."`
	DiskMB   int             `json:"disk_mb" desc:"Size of its disk in MiB, as the guest sees it."`
	Net      api.NetworkMode `json:"net,omitempty" desc:"Network mode."`
	Created  time.Time       `json:"created,omitzero" desc:"When it was made."`
	Expires  time.Time       `json:"expires,omitzero" desc:"When it will be deleted."`
	Deleted  time.Time       `json:"deleted,omitzero" desc:"When it went to the trash."`
}

// SortKey gives the order of vm_list.
func (s Summary) SortKey() string { return strings.ToLower(s.Name) + " " + s.ID }

func summarize(v *store.VM) Summary {
	config := v.Config
	return Summary{
		Name: v.Name, ID: v.ID, State: v.Status.State, Reason: v.Status.Reason, Source: v.Source,
		OS: config.OS, Arch: config.Arch, CPUs: config.CPUs, MemoryMB: config.MemoryMB, DiskMB: config.DiskMB,
		Net: config.Network.Mode, Created: v.Created, Expires: v.Lifetime.Deadline(),
	}
}

// Changed is the result of a call that changes one VM.
type Changed struct {
	Summary
	Notices []string `json:"notices,omitempty" desc:"What differs from what was asked, or is worth knowing."`
}

func changed(v *store.VM, notices ...string) Changed { return Changed{summarize(v), notices} }

// started is changed with what the supervisor said of the start.
func started(v *store.VM, notices ...string) Changed {
	return changed(v, slices.Concat(notices, v.Status.Notices, closedForwards(v))...)
}
