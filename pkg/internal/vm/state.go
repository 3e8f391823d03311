package vm

// State is where a VM is in its life.
type State string

// The states.
const (
	Creating  State = "creating"
	Stopped   State = "stopped"
	Starting  State = "starting"
	Running   State = "running"
	Paused    State = "paused"
	Suspended State = "suspended"
	Crashed   State = "crashed"
	Broken    State = "broken"
	// Unreachable is what a fleet's front says of a VM whose host is lost.
	Unreachable State = "unreachable"
)

// Live reports whether a supervisor holds the VM.
func (s State) Live() bool { return s == Starting || s == Running || s == Paused }
