package vm

import (
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// ServiceGrace is how long a service has to end after its stop signal. Then it is killed.
const ServiceGrace = 10 * time.Second

// ServiceStatus is what a supervisor knows of a service.
type ServiceStatus struct {
	Name  string           `json:"name"`
	State api.ServiceState `json:"state"`
	// Since is when it came into that state.
	Since time.Time `json:"since"`
	// Restarts counts the starts that followed a failure, since the boot or the last change.
	Restarts int              `json:"restarts,omitempty"`
	LastExit *api.ServiceExit `json:"last_exit,omitempty"`
}

// SavedService is a service in a saved memory, with all that the next supervisor needs to carry on.
type SavedService struct {
	ServiceStatus
	// Digest stands for the command and the defaults that it was started with.
	Digest     string `json:"digest"`
	StopSignal string `json:"stop_signal"`
	// Failures counts the short runs in a row, which lengthen the pause before the next.
	Failures int `json:"failures,omitempty"`
	// Boot and Agent are the guest's wire.Generation at its last start.
	Boot  string `json:"boot,omitempty"`
	Agent string `json:"agent,omitempty"`
	// Run is the id of its command in the guest, while it has one. Output counts the bytes that
	// the command had written, and Lost those that never reached the host.
	Run    string `json:"run,omitempty"`
	Output int64  `json:"output,omitempty"`
	Lost   int64  `json:"lost,omitempty"`
}

// ServiceStatuses returns the status of each service in a memory, which may be nil.
func (m *Memory) ServiceStatuses() []ServiceStatus {
	if m == nil {
		return nil
	}
	var statuses []ServiceStatus
	for _, saved := range m.Services {
		statuses = append(statuses, saved.ServiceStatus)
	}
	return statuses
}
