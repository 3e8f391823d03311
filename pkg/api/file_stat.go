package api

// FileStat is FileList for a face that needs all that is known of each file.
const FileStat Operation[FileStatArgs, FileStatResult] = "file_stat"

// FileStatArgs are the arguments of file_stat.
type FileStatArgs struct {
	Name   string `json:"name" desc:"The VM to look in." pattern:"name"`
	Path   string `json:"path,omitempty" desc:"File or folder to describe. Default: the VM's working folder." max:"4096" holds:"text"`
	Depth  int    `json:"depth,omitempty" desc:"How many levels of a folder to list. Default: none." min:"0" max:"256"`
	Cursor string `json:"cursor,omitempty" desc:"The previous page's next_cursor." max:"8192" holds:"text"`
	FileUserArg
}

// FileStatResult is the result of file_stat.
type FileStatResult struct {
	FileDetails
	Entries    []FileDetails `json:"entries,omitempty" desc:"What the folder holds, in order of name."`
	NextCursor string        `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
}

// FileDetails describes a file in full. Its time is not rounded.
type FileDetails struct {
	FileEntry
	UserName  string            `json:"user_name" desc:"Its owner's name, or else the id."`
	GroupName string            `json:"group_name" desc:"Its group's name, or else the id."`
	Resolved  *ResolvedLink     `json:"resolved,omitempty" desc:"What a link leads to in the end, if that exists."`
	Metadata  map[string]string `json:"metadata,omitempty" desc:"Its extended attributes user.e2b.KEY, by KEY."`
}

// ResolvedLink is the file at the end of a chain of links.
type ResolvedLink struct {
	Path string `json:"path" desc:"Its absolute path."`
	Type string `json:"type" desc:"What it is." enum:"file,folder,other"`
	Mode string `json:"mode" desc:"Its permissions in octal."`
}
