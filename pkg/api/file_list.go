package api

import "time"

// FileList describes a path in a guest, and lists it if it is a folder.
const FileList Operation[FileListArgs, FileListResult] = "file_list"

// FileListArgs are the arguments of file_list.
type FileListArgs struct {
	Name      string `json:"name" desc:"The VM to look in." pattern:"name"`
	Path      string `json:"path,omitempty" desc:"File or folder to describe. Default: the VM's working folder." max:"4096" holds:"text"`
	Glob      string `json:"glob,omitempty" desc:"List only what matches below path, such as *.c, or **/*.{c,h} for any depth." max:"1024" holds:"text"`
	Recursive bool   `json:"recursive,omitempty" desc:"Include the content of subfolders."`
	SnapshotArg
	FilterArgs
	FilePaging
	FileUserArg
}

// FileListResult is the result of file_list.
type FileListResult struct {
	FileEntry
	Entries    []FileEntry `json:"entries" desc:"What the folder holds."`
	NextCursor string      `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
	Notices    []string    `json:"notices,omitempty" desc:"What was not listed, and why."`
}

// FileEntry describes a file.
type FileEntry struct {
	Path     string    `json:"path" desc:"Its path. In entries, relative to the listed folder."`
	Type     string    `json:"type" desc:"What it is." enum:"file,folder,link,other"`
	Size     int64     `json:"size" desc:"Its size in bytes."`
	Mode     string    `json:"mode" desc:"Its permissions in octal."`
	Owner    string    `json:"owner" desc:"Its user and group, as UID:GID."`
	Modified time.Time `json:"modified" desc:"When it was last changed."`
	Target   string    `json:"target,omitempty" desc:"Where a link leads."`
}

// SnapshotArg has a call read one of a VM's snapshots.
type SnapshotArg struct {
	Snapshot string `json:"snapshot,omitempty" desc:"Read this snapshot of the VM instead." max:"63" holds:"text"`
}

// FileUserArg names the user for whom a file call is made. The call still has root's rights.
type FileUserArg struct {
	User string `json:"user,omitempty" desc:"USER, UID or USER:GROUP, whose home ~ is and who owns what is made. Default: the VM's." max:"256" holds:"text"`
}

// FilterArgs leave files out of a listing, a search or a copy.
type FilterArgs struct {
	Exclude   []string `json:"exclude,omitempty" desc:"Globs to leave out, as in .gitignore, such as *.o." max:"1000" holds:"text"`
	Gitignore bool     `json:"gitignore,omitempty" desc:"Also leave out what Git ignores."`
}
