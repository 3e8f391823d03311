package api

// FileDelete deletes a file or a folder in a guest.
const FileDelete Operation[FileDeleteArgs, FileDeleteResult] = "file_delete"

// FileDeleteArgs are the arguments of file_delete.
type FileDeleteArgs struct {
	Name      string `json:"name" desc:"The VM to delete a file in." pattern:"name"`
	Path      string `json:"path" desc:"What to delete, such as /src/build. It is no glob, and a link is not followed." min:"1" max:"4096" holds:"text"`
	Recursive bool   `json:"recursive,omitempty" desc:"Delete a folder with all that it holds."`
	DryRun    bool   `json:"dry_run,omitempty" desc:"Only count what would be deleted."`
	FileUserArg
}

// FileDeleteResult is the result of file_delete.
type FileDeleteResult struct {
	Path    string `json:"path" desc:"What was deleted."`
	Files   int    `json:"files" desc:"Files and links removed."`
	Folders int    `json:"folders" desc:"Folders removed."`
	Bytes   int64  `json:"bytes" desc:"Total size of the files."`
	DryRun  bool   `json:"dry_run" desc:"Whether nothing was changed."`
	Undoable
}
