package api

// VMRestart shuts a VM down and boots it again.
const VMRestart Operation[RestartArgs, VMResult] = "vm_restart"

// RestartArgs are the arguments of vm_restart.
type RestartArgs struct {
	Name  string `json:"name" desc:"The VM to restart, from vm_list." pattern:"name"`
	Force bool   `json:"force,omitempty" desc:"Cut the power rather than shut down first."`
}
