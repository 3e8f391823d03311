package api

// VMPause halts a VM's processors.
const VMPause Operation[PauseArgs, VMResult] = "vm_pause"

// PauseArgs are the arguments of vm_pause.
type PauseArgs struct {
	Name string `json:"name" desc:"The running VM to pause." pattern:"name"`
}
