package api

// VMImport makes a VM of an exported file, or of a Tart or Lume folder.
const VMImport Operation[ImportArgs, VMResult] = "vm_import"

// ImportArgs are the arguments of vm_import.
type ImportArgs struct {
	Path   string `json:"path" desc:"The exported file, or the folder, on the host." min:"1" max:"4096" holds:"host_path"`
	Name   string `json:"name,omitempty" desc:"Its name. Default: the one it had." pattern:"name"`
	Digest string `json:"digest,omitempty" desc:"Refuse the file unless it has this digest, from vm_export." pattern:"^sha256:[0-9a-f]{64}$" holds:"text"`
	MachineArgs
	LifetimeArgs
}
