package api

// VMApply merges what a guest has changed in its workspace into the host's folder.
const VMApply Operation[ApplyArgs, ApplyResult] = "vm_apply"

// ApplyArgs are the arguments of vm_apply.
type ApplyArgs struct {
	Name   string   `json:"name" desc:"A VM, VM@SNAPSHOT, or the changes.id of a vm_run." max:"127" pattern:"^[A-Za-z0-9][A-Za-z0-9._@-]*$" holds:"text"`
	Paths  []string `json:"paths,omitempty" desc:"Only these files and folders." max:"1000" holds:"text"`
	DryRun bool     `json:"dry_run,omitempty" desc:"Only report what it would do."`
	Force  bool     `json:"force,omitempty" desc:"Settle conflicts for the guest."`
	Undo   bool     `json:"undo,omitempty" desc:"Take back the last apply."`
	Branch string   `json:"branch,omitempty" desc:"Instead, bring the guest's commits as this new Git branch. No file changes." max:"255" holds:"text"`
	Expect string   `json:"expect,omitempty" desc:"A digest from vm_diff. Refuse any other changes." max:"64" holds:"text"`
	WritableArg
}

// ApplyResult is the result of vm_apply.
type ApplyResult struct {
	MergeResult
	Skipped []SkippedFile `json:"skipped,omitempty" desc:"Changes that may not be written. They stay in the diff. A tool gets the first 100."`
	UndoID  string        `json:"undo_id,omitempty" desc:"A name with which undo takes back this very call."`
	Branch  *BranchResult `json:"branch,omitempty" desc:"The branch that was written."`
	// Written has the host files that were made, changed or deleted. Only the audit trail gets them.
	Written []string `json:"-"`
}

// HostFilesWritten makes the result a HostWriter.
func (r ApplyResult) HostFilesWritten() []string { return r.Written }

// BranchResult is a branch of the host that has a guest's commits.
type BranchResult struct {
	Name    string   `json:"name" desc:"Its name."`
	Head    string   `json:"head" desc:"The commit that it points at."`
	Count   int      `json:"count" desc:"How many commits are new."`
	Commits []Commit `json:"commits" desc:"Those, the newest first. A tool gets the first 100."`
}

// Commit is a commit that a guest has made.
type Commit struct {
	ID      string `json:"id" desc:"Its object name."`
	Subject string `json:"subject" desc:"The first line of its message."`
	Author  string `json:"author" desc:"Who the guest says wrote it."`
}
