package api

// VMRecover brings something back from the trash.
const VMRecover Operation[RecoverArgs, RecoverResult] = "vm_recover"

// RecoverArgs are the arguments of vm_recover.
type RecoverArgs struct {
	Name    string `json:"name" desc:"An id from the trash, or a deleted VM's or volume's name. Of several with one name, the latest is taken." pattern:"name"`
	NewName string `json:"new_name,omitempty" desc:"The name to give a VM, a snapshot or a volume. Default: its old one." pattern:"name"`
}

// RecoverResult is the result of vm_recover. For host files or a volume it describes no VM.
type RecoverResult struct {
	VMResult
	Snapshot string   `json:"snapshot,omitempty" desc:"The snapshot that came back."`
	Volume   string   `json:"volume,omitempty" desc:"The volume that came back."`
	Files    []string `json:"files,omitempty" desc:"The host files that came back."`
}

// HostFilesWritten makes the result a HostWriter.
func (r RecoverResult) HostFilesWritten() []string { return r.Files }
