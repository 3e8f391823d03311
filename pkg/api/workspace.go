package api

// WorkspaceArg gives a new VM a copy of a host folder.
type WorkspaceArg struct {
	Workspace string `json:"workspace,omitempty" desc:"HOST[:GUEST] folder, such as . The VM works in a copy with Git, in /workspace." max:"8192" holds:"host_path"`
}

// WorkspaceInfo says which folder a VM has a copy of.
type WorkspaceInfo struct {
	Host    string   `json:"host,omitempty" desc:"The host's folder, if you may know of it."`
	Guest   string   `json:"guest" desc:"Where the copy is."`
	Exclude []string `json:"exclude,omitempty" desc:"Globs of what goes neither way."`
}

// RunChanges names what the command of a run has changed in its workspace.
type RunChanges struct {
	ID    string `json:"id" desc:"The name to give vm_diff and vm_apply."`
	Files int    `json:"files" desc:"How many files changed."`
}

// MergeResult is what an apply or a sync did.
type MergeResult struct {
	Folder    string       `json:"folder" desc:"The folder that was written."`
	Summary   DiffSummary  `json:"summary" desc:"Totals of the changes that were new there."`
	Files     []FileChange `json:"files" desc:"Those changes. A tool gets the first 100."`
	Merged    []string     `json:"merged,omitempty" desc:"Files that now have the edits of both sides."`
	Overruled []string     `json:"overruled,omitempty" desc:"Files in which force dropped edits."`
	DryRun    bool         `json:"dry_run,omitempty" desc:"Whether nothing was changed."`
	Notices   []string     `json:"notices,omitempty" desc:"What was left out, and the step that changes that."`
	Undoable
}
