package api

// FileCopy copies a file or a folder between the host and a guest, or from one guest to another.
const FileCopy Operation[FileCopyArgs, CopyResult] = "file_copy"

// FileCopyArgs are the arguments of file_copy.
type FileCopyArgs struct {
	Name      string    `json:"name" desc:"The VM to copy into or out of." pattern:"name"`
	Direction Direction `json:"direction" desc:"in copies host_path to guest_path, and out the other way." enum:"in,out"`
	HostPath  string    `json:"host_path,omitempty" desc:"Path on the host, absolute or from the server's folder." min:"1" max:"4096" holds:"front_path"`
	GuestPath string    `json:"guest_path" desc:"Path in the VM, such as /src, or with out a glob. Missing parents of the target are made." min:"1" max:"4096" holds:"text"`
	ToVM      string    `json:"to_vm,omitempty" desc:"With out and no host_path: copy to this VM." max:"63" holds:"text"`
	ToPath    string    `json:"to_path,omitempty" desc:"Path in to_vm." max:"4096" holds:"text"`
	Stream    Stream    `json:"stream,omitempty" desc:"Copy the command's input or output, which host_path then only names." enum:"tar,file"`
	SnapshotArg
	FilterArgs
	WritableArg
	DryRun bool `json:"dry_run,omitempty" desc:"Only report what a copy out would do."`
}

// CopyResult is the outcome of one copy.
type CopyResult struct {
	Source string `json:"source" desc:"What was copied."`
	Target string `json:"target" desc:"Where it landed."`
	CopyReport
	ReplacedCount int      `json:"replaced_count,omitempty" desc:"How many host files got another content."`
	Replaced      []string `json:"replaced,omitempty" desc:"The first 50 of them."`
	TrashID       string   `json:"trash_id,omitempty" desc:"Id with which vm_recover brings them back as they were."`
	DryRun        bool     `json:"dry_run,omitempty" desc:"Whether nothing was changed."`
	Notices       []string `json:"notices,omitempty" desc:"What was left out or replaced, and the step that changes that."`
	Undoable
	// Written has the host files that a copy out has written. Only the audit trail gets them.
	Written []string `json:"-"`
}

// HostFilesWritten makes the result a HostWriter.
func (r CopyResult) HostFilesWritten() []string { return r.Written }

// Direction is the way that a copy goes, as the guest sees it.
type Direction string

// The directions.
const (
	CopyIn  Direction = "in"
	CopyOut Direction = "out"
)

// Stream says what a command's input or output holds, when that is one side of a copy.
type Stream string

// The streams.
const (
	// TarStream is an ordinary tar.
	TarStream Stream = "tar"
	// FileStream is the content of one file. It can only be copied in.
	FileStream Stream = "file"
)

// CopyReport counts what a copy has taken, and names what it has left out.
type CopyReport struct {
	Files        int           `json:"files" desc:"Regular files copied."`
	Folders      int           `json:"folders" desc:"Folders copied."`
	Links        int           `json:"links" desc:"Symbolic links copied."`
	Bytes        int64         `json:"bytes" desc:"Total size of the files."`
	SkippedCount int           `json:"skipped_count,omitempty" desc:"How many entries were left out, not counting excluded ones."`
	Skipped      []SkippedFile `json:"skipped,omitempty" desc:"The first 50 entries that were left out."`
}

// SkippedFile is an entry that a copy has left out.
type SkippedFile struct {
	Path   string `json:"path" desc:"Path below the copied folder."`
	Reason string `json:"reason" desc:"Why it was left out."`
}
