package api

// VMCreate makes a VM that lasts until it is deleted.
const VMCreate Operation[CreateArgs, VMResult] = "vm_create"

// CreateArgs are the arguments of vm_create.
type CreateArgs struct {
	Name  string `json:"name" desc:"Name for the new VM." pattern:"name"`
	Image string `json:"image,omitempty" desc:"An OCI reference such as debian:13, or a name from image_list. Default: default, a small busybox system." max:"512" holds:"text"`
	Start bool   `json:"start,omitempty" desc:"Start it too."`
	Init  string `json:"init,omitempty" desc:"Program of the image to boot as PID 1, such as /sbin/init for systemd." max:"200" holds:"text"`
	WorkspaceArg
	Exclude []string `json:"exclude,omitempty" desc:"Globs that the workspace leaves out." max:"1000" holds:"text"`
	DefaultsArgs
	MediumArgs
	MachineArgs
	ArchArg
	LifetimeArgs
	CheckpointsArg
}

// MediumArgs make a VM from a system that boots by itself, in place of an image.
type MediumArgs struct {
	System    string `json:"system,omitempty" desc:"In place of image: the id of a system from image_list, such as ubuntu-24.04. It is downloaded once." max:"63" holds:"text"`
	Disk      string `json:"disk,omitempty" desc:"In place of image: host path of a raw or qcow2 disk, such as a cloud image. It is copied." max:"4096" holds:"host_path"`
	ISO       string `json:"iso,omitempty" desc:"In place of image: host path of an installer. Drive it with vm_screenshot and vm_input, then call vm_prep." max:"4096" holds:"host_path"`
	IPSW      string `json:"ipsw,omitempty" desc:"In place of image: host path of a macOS restore image, or latest to download Apple's newest. Returns a job." max:"4096" holds:"host_path" keyword:"latest"`
	Headless  bool   `json:"headless,omitempty" desc:"For macOS: go on to vm_prep, so that vm_exec works."`
	CloudInit string `json:"cloud_init,omitempty" desc:"Host path of cloud-init user data, for system, disk or iso." max:"4096" holds:"host_path"`
	UserData  string `json:"user_data,omitempty" desc:"The same as text, in place of cloud_init: #cloud-config YAML or a #! script." max:"4194304" holds:"data"`
	NoAgent   bool   `json:"no_agent,omitempty" desc:"For a disk without cloud-init, which could not install the agent. Call vm_prep instead."`
}

// LatestMacOS is the ipsw of vm_create that stands for the newest restore image that the host can run.
const LatestMacOS = "latest"
