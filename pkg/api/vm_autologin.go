package api

// VMAutologin has a macOS guest boot to its desktop.
const VMAutologin Operation[AutologinArgs, VMResult] = "vm_autologin"

// AutologinArgs are the arguments of vm_autologin.
type AutologinArgs struct {
	Name string `json:"name" desc:"The macOS VM, from vm_list." pattern:"name"`
}
