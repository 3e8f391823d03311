package api

// VMCreate makes a VM that lasts until it is deleted.
const VMCreate Operation[CreateArgs, CreateResult] = "vm_create"

// CreateArgs are the arguments of vm_create.
type CreateArgs struct {
	Name  string `json:"name" desc:"Its name." pattern:"name"`
	Image string `json:"image,omitempty" desc:"An OCI reference such as debian:13, or a name from image_list. Default: a small busybox." max:"512" holds:"text"`
	Start bool   `json:"start,omitempty" desc:"Start it too."`
	Warm  bool   `json:"warm,omitempty" desc:"Fork a booted template, as vm_run does, so that its first start needs no boot."`
	Init  string `json:"init,omitempty" desc:"Program to boot as PID 1, such as /sbin/init for systemd." max:"200" holds:"text"`
	WorkspaceArg
	CopyIn    []string `json:"copy_in,omitempty" desc:"HOST:GUEST paths to copy in." max:"256" holds:"front_path"`
	Exclude   []string `json:"exclude,omitempty" desc:"Globs that workspace and copy_in leave out." max:"1000" holds:"text"`
	Gitignore bool     `json:"gitignore,omitempty" desc:"Have copy_in leave out what Git ignores."`
	PortsArg
	DefaultsArgs
	MediumArgs
	MachineArgs
	ArchArg
	LifetimeArgs
	LeaseArgs
	CheckpointsArg
}

// CreateResult is the result of vm_create.
type CreateResult struct {
	VMResult
	Forwards []Forward `json:"forwards,omitempty" desc:"Its ports, with those chosen on the host."`
}

// MediumArgs make a VM from a system that boots by itself, in place of an image.
type MediumArgs struct {
	System    string `json:"system,omitempty" desc:"Or a system from image_list, such as ubuntu-24.04." max:"63" holds:"text"`
	Disk      string `json:"disk,omitempty" desc:"Or the host path of a raw or qcow2 disk to copy." max:"4096" holds:"host_path"`
	ISO       string `json:"iso,omitempty" desc:"Or the host path of an installer. Drive it with vm_input, then call vm_prep." max:"4096" holds:"host_path"`
	IPSW      string `json:"ipsw,omitempty" desc:"Or the host path of a macOS restore image, or latest." max:"4096" holds:"host_path" keyword:"latest"`
	Headless  bool   `json:"headless,omitempty" desc:"For macOS: go on to vm_prep, so that vm_exec works."`
	CloudInit string `json:"cloud_init,omitempty" desc:"Host path of cloud-init user data, for system, disk or iso." max:"4096" holds:"host_path"`
	UserData  string `json:"user_data,omitempty" desc:"For the cloud-init of system, disk or iso: #cloud-config or a #! script." max:"4194304" holds:"data"`
	NoAgent   bool   `json:"no_agent,omitempty" desc:"For a disk without cloud-init. Then call vm_prep."`
}

// LatestMacOS is the ipsw of vm_create that stands for the newest restore image that the host can run.
const LatestMacOS = "latest"
