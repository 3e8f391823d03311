package api

// VMExport writes a VM's disk and hardware to one file.
const VMExport Operation[ExportArgs, ExportResult] = "vm_export"

// ExportArgs are the arguments of vm_export.
type ExportArgs struct {
	Name     string `json:"name" desc:"The VM, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"Take this snapshot of it. Default: the VM as it is now." pattern:"name"`
	Path     string `json:"path" desc:"The file to write on the host, such as web.mirage." min:"1" max:"4096" holds:"host_path"`
	Replace  bool   `json:"replace,omitempty" desc:"Overwrite an existing file."`
	FreeSpaceArg
}

// ExportResult is the result of vm_export.
type ExportResult struct {
	Path   string `json:"path" desc:"The file."`
	Digest string `json:"digest" desc:"Digest of its manifest, which covers all its content."`
	Bytes  int64  `json:"bytes" desc:"Its size."`
	LeftOut
}

// HostFilesWritten makes the result a HostWriter.
func (r ExportResult) HostFilesWritten() []string { return []string{r.Path} }

// FreeSpaceArg is an argument of the calls that send a whole disk.
type FreeSpaceArg struct {
	WithFreeSpace bool `json:"with_free_space,omitempty" desc:"Send a partition whose free space cannot be left out, such as LUKS or APFS, with any deleted files in it."`
}

// LeftOut says what an export or a push did not take along.
type LeftOut struct {
	Removed []RemovedFile `json:"removed,omitempty" desc:"What was taken out of the copy. The source keeps it."`
	Notices []string      `json:"notices,omitempty" desc:"What the copy may still hold, or may lack."`
}

// RemovedFile is a file or folder that was deleted, or that lost its private part.
type RemovedFile struct {
	Kind   string `json:"kind" desc:"authority, ssh_host_key, cloud_init, machine_id, random_seed or login_password."`
	Path   string `json:"path" desc:"Its path in its file system."`
	Volume string `json:"volume,omitempty" desc:"The partition or logical volume, on a disk that has them."`
}
