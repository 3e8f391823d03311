package api

// VMStart brings a VM from any state to running.
const VMStart Operation[StartArgs, VMResult] = "vm_start"

// StartArgs are the arguments of vm_start.
type StartArgs struct {
	Name    string `json:"name" desc:"The VM to start, from vm_list." pattern:"name"`
	Restore bool   `json:"restore,omitempty" desc:"Start a stopped VM from its latest snapshot with memory, which sends its present state to the trash."`
	GUI     bool   `json:"gui,omitempty" desc:"Show its screen to the person at the host."`
	PurgeArg
	SlotArg
}
