package api

// VMSuspend saves a VM's memory to disk, and frees it.
const VMSuspend Operation[SuspendArgs, VMResult] = "vm_suspend"

// SuspendArgs are the arguments of vm_suspend.
type SuspendArgs struct {
	Name string `json:"name" desc:"The running VM to suspend." pattern:"name"`
}
