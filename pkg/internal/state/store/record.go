package store

import (
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Role says what a VM is for.
type Role string

// The roles. Every VM but a Kept one is a scratch VM: it ends with the process that holds it.
const (
	// Kept lasts until it is deleted or expires.
	Kept Role = ""
	// Run is made for one command.
	Run Role = "run"
	// Spare is started ahead of time, for the next run to take.
	Spare Role = "spare"
	// Helper does work of Mirage's own, such as booting for a template.
	Helper Role = "helper"
)

// Record is the content of a VM's vm.json. A new field, here or in a type under it, needs a
// since tag: see revision.go.
type Record struct {
	Format  int       `json:"format"`
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Role    Role      `json:"role,omitempty"`
	Created time.Time `json:"created"`
	// Owner stands for the agent that made it. It is empty for a person.
	Owner string `json:"owner,omitempty"`
	// Source is what it was made from, as the user knows it.
	Source string `json:"source,omitempty"`
	// Cloned says that the guest's system has run under another identity.
	Cloned bool `json:"cloned,omitempty"`
	// SpareKey stands for all that a run must have in common with a spare to take it.
	SpareKey string `json:"spare_key,omitempty"`
	// Attached has the paths of the further disks of a helper, which it may write.
	Attached []string `json:"attached_disks,omitempty" since:"1"`
	// Logs is the folder of its logs: absolute, or relative to the home.
	Logs string `json:"logs"`

	vm.Bundle
	Forwards    []vm.Forward `json:"forwards,omitempty"`
	Lifetime    Lifetime     `json:"lifetime,omitzero"`
	Checkpoints Checkpoints  `json:"checkpoints,omitzero" since:"1"`
	Status      Status       `json:"status"`
}

// Hardware returns what the guest has while it is in memory, live or saved. That
// differs from its Config while a change waits for the next boot.
func (r Record) Hardware() vm.Hardware {
	switch {
	case r.Status.State.Live() && r.Status.Hardware != vm.Hardware{}:
		return r.Status.Hardware
	case r.Memory != nil:
		return r.Memory.Hardware
	}
	return r.Config.Hardware
}

// Status is what a VM's supervisor last said of it.
type Status struct {
	State api.State `json:"state"`
	// Reason says why the VM is in that state, unless a caller asked for it.
	Reason string `json:"reason,omitempty"`
	// Failure is the error that ended its last start.
	Failure *api.Error `json:"failure,omitempty"`

	// The rest describes a live VM.

	// Started is when its supervisor began. Waking a suspended VM starts a new one.
	Started  time.Time `json:"started,omitzero"`
	PID      int       `json:"pid,omitempty"`
	Socket   string    `json:"socket,omitempty"`
	Protocol int       `json:"protocol,omitempty"`
	// Revision is the RecordRevision that its supervisor knows.
	Revision    int         `json:"revision,omitempty"`
	Driver      string      `json:"driver,omitempty"`
	Accelerator string      `json:"accelerator,omitempty"`
	Transport   string      `json:"transport,omitempty"`
	Hardware    vm.Hardware `json:"hardware,omitzero"`
	// Restored says that it carried on from a saved memory.
	Restored bool `json:"restored,omitempty"`
	// MemoryStillGood says that it booted for a cause that will pass, so the memory is worth keeping.
	MemoryStillGood bool `json:"memory_still_good,omitempty"`
	// Window says that the host shows its screen in a native window.
	Window bool `json:"window,omitempty"`
	// Ending says that it is about to let go of its volumes.
	Ending bool `json:"ending,omitempty" since:"1"`
	// Notices name each way in which this start is less than was asked for.
	Notices []string `json:"notices,omitempty"`
	// Jobs are the ids of the background commands that run in it.
	Jobs []string `json:"jobs,omitempty"`
	// Services are the services that its supervisor runs.
	Services []vm.ServiceStatus `json:"services,omitempty" since:"1"`
	// Closed are the forwards that it could not open.
	Closed []vm.ClosedForward `json:"closed_forwards,omitempty"`
}

// StatusAtRest is the status of a VM with this bundle that nothing runs.
func StatusAtRest(bundle vm.Bundle) Status {
	if bundle.Memory != nil {
		return Status{State: api.StateSuspended}
	}
	return Status{State: api.StateStopped}
}
