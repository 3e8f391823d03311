package api

// VMStop shuts a VM down, and keeps its disk.
const VMStop Operation[StopArgs, VMResult] = "vm_stop"

// StopArgs are the arguments of vm_stop.
type StopArgs struct {
	Name  string `json:"name" desc:"The VM to stop, from vm_list." pattern:"name"`
	Force bool   `json:"force,omitempty" desc:"Cut the power at once, losing unsynced writes and any saved memory. Ends a stuck VM too."`
}
