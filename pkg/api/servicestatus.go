package api

import (
	"fmt"
	"time"
)

// ServiceState is what a service is doing.
type ServiceState string

// The states of a service.
const (
	// ServiceStarting waits for its guest.
	ServiceStarting ServiceState = "starting"
	ServiceRunning  ServiceState = "running"
	// ServiceRestarting has failed, and waits to be started again.
	ServiceRestarting ServiceState = "restarting"
	// ServiceStopping has been sent its stop signal.
	ServiceStopping ServiceState = "stopping"
	// ServiceExited has ended with the status 0. It runs again at the next boot.
	ServiceExited ServiceState = "exited"
	// ServiceStopped has been stopped, or is in a VM that does not run.
	ServiceStopped ServiceState = "stopped"
)

// ServiceInfo is what a result says of one of a VM's services.
type ServiceInfo struct {
	Name     string       `json:"name" desc:"The service."`
	Command  string       `json:"command" desc:"What it runs."`
	State    ServiceState `json:"state" desc:"starting, running, restarting (after a failure), stopping, exited (with 0) or stopped."`
	Since    time.Time    `json:"since,omitzero" desc:"When it came into that state."`
	Restarts int          `json:"restarts" desc:"Starts after a failure, since the boot or its last change."`
	LastExit *ServiceExit `json:"last_exit,omitempty" desc:"How it last ended."`
}

// Summary says how the service is doing, as in "is running (restarts: 2, last exit: 1)".
func (s ServiceInfo) Summary() string {
	state := "is " + string(s.State)
	if s.State == ServiceExited {
		state = "has exited"
	}
	if s.LastExit == nil {
		return state
	}
	exit := fmt.Sprintf("last exit: %d", s.LastExit.Code)
	if s.LastExit.Reason != "" {
		exit += ", " + s.LastExit.Reason
	}
	return fmt.Sprintf("%s (restarts: %d, %s)", state, s.Restarts, exit)
}

// ServiceExit is how a run of a service has ended.
type ServiceExit struct {
	Time   time.Time `json:"time" desc:"When it ended."`
	Code   int       `json:"code" desc:"Its exit status, or 255 if it has none."`
	Reason string    `json:"reason,omitempty" desc:"What explains a status that it did not choose. Untrusted."`
}
