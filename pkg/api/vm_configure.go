package api

// VMConfigure changes a VM's settings.
const VMConfigure Operation[ConfigureArgs, ConfigureResult] = "vm_configure"

// ConfigureArgs are the arguments of vm_configure.
type ConfigureArgs struct {
	Name    string `json:"name" desc:"The VM to change." pattern:"name"`
	NewName string `json:"new_name,omitempty" desc:"Another name for it." pattern:"name"`
	DefaultsArgs
	UnsetArgs
	MachineArgs
	Unmount []string `json:"unmount,omitempty" desc:"Guest paths of the mounts and volumes to drop, from vm_info." max:"32" holds:"text"`
	LifetimeArgs
	CheckpointsArg
	Autostart *bool `json:"autostart,omitempty" desc:"Whether mirage autostart starts it, as at login."`
	Eject     bool  `json:"eject,omitempty" desc:"Take the installer's ISO out of its drive, for good."`
}

// ConfigureResult is the result of vm_configure.
type ConfigureResult struct {
	VMResult
	Pending []string `json:"pending" desc:"The settings that take effect only at the next boot."`
}
