package api

// VMDiff shows what a guest has changed: in its workspace, or on its disk since a snapshot.
const VMDiff Operation[DiffArgs, DiffResult] = "vm_diff"

// DiffArgs are the arguments of vm_diff.
type DiffArgs struct {
	Name  string   `json:"name" desc:"A VM, VM@SNAPSHOT, or the changes.id of a vm_run." max:"127" pattern:"^[A-Za-z0-9][A-Za-z0-9._@-]*$" holds:"text"`
	Paths []string `json:"paths,omitempty" desc:"Only these files and folders." max:"1000" holds:"text"`
	Stat  bool     `json:"stat,omitempty" desc:"List the files without the patch."`
	Since string   `json:"since,omitempty" desc:"A snapshot: list what changed on the whole disk since then." pattern:"name"`
	Paging
	ForTerminal bool `json:"for_terminal,omitempty" desc:"Stream a patch that is for reading, and not for git apply."`
}

// DiffResult is the result of vm_diff.
type DiffResult struct {
	Summary    DiffSummary  `json:"summary" desc:"Totals over all pages."`
	Files      []FileChange `json:"files" desc:"The changed files, in order of path. All are listed before the patch begins."`
	Patch      string       `json:"patch,omitempty" desc:"This page's part of a patch that git apply takes."`
	Digest     string       `json:"digest,omitempty" desc:"Stands for exactly these changes. See expect in vm_apply."`
	NextCursor string       `json:"next_cursor,omitempty" desc:"Pass as cursor for the next page."`
	Notices    []string     `json:"notices,omitempty" desc:"What the diff leaves out."`
}

// DiffSummary counts changes.
type DiffSummary struct {
	Files      int `json:"files" desc:"Files that changed."`
	Added      int `json:"added" desc:"Files that are new."`
	Modified   int `json:"modified" desc:"Files with another content or mode."`
	Deleted    int `json:"deleted" desc:"Files that are gone."`
	Renamed    int `json:"renamed" desc:"Files that moved."`
	Insertions int `json:"insertions,omitempty" desc:"Lines added."`
	Deletions  int `json:"deletions,omitempty" desc:"Lines removed."`
}

// FileChange is what happened to one file.
type FileChange struct {
	Path       string     `json:"path" desc:"Relative to the workspace. With since, absolute."`
	Change     ChangeKind `json:"change" desc:"What happened to it." enum:"added,modified,deleted,renamed"`
	OldPath    string     `json:"old_path,omitempty" desc:"Where a renamed file was."`
	Type       FileKind   `json:"type,omitempty" desc:"What it is, unless it is a regular file." enum:"link,folder,other"`
	Mode       string     `json:"mode,omitempty" desc:"Its permissions in octal, if they are new."`
	OldMode    string     `json:"old_mode,omitempty" desc:"What they were, if they changed."`
	Owner      string     `json:"owner,omitempty" desc:"With since, its uid:gid, if that is new."`
	OldOwner   string     `json:"old_owner,omitempty" desc:"What that was, if it changed."`
	Bytes      int64      `json:"bytes,omitempty" desc:"Its size now."`
	Binary     bool       `json:"binary,omitempty" desc:"Whether it is no text."`
	Insertions int        `json:"insertions,omitempty" desc:"Lines added."`
	Deletions  int        `json:"deletions,omitempty" desc:"Lines removed."`
}

// ChangeKind says what happened to a file.
type ChangeKind string

// The kinds.
const (
	Added    ChangeKind = "added"
	Modified ChangeKind = "modified"
	Deleted  ChangeKind = "deleted"
	Renamed  ChangeKind = "renamed"
)

// FileKind says what a changed file is. It is empty for a regular file.
type FileKind string

// The kinds.
const (
	KindLink   FileKind = "link"
	KindFolder FileKind = "folder"
	KindOther  FileKind = "other"
)

// Count adds one file to the totals.
func (s *DiffSummary) Count(file FileChange) {
	s.Files++
	s.Insertions += file.Insertions
	s.Deletions += file.Deletions
	switch file.Change {
	case Added:
		s.Added++
	case Modified:
		s.Modified++
	case Deleted:
		s.Deleted++
	case Renamed:
		s.Renamed++
	}
}
