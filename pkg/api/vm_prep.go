package api

// VMPrep installs the agent on the disk of a stopped VM.
const VMPrep Operation[PrepArgs, VMResult] = "vm_prep"

// PrepArgs are the arguments of vm_prep.
type PrepArgs struct {
	Name string `json:"name" desc:"The stopped VM, from vm_list." pattern:"name"`
	SSH  bool   `json:"ssh,omitempty" desc:"For macOS: turn Remote Login on."`
}
