package api

// FileSearch finds the lines that match a pattern in a guest's files.
const FileSearch Operation[FileSearchArgs, FileSearchResult] = "file_search"

// FileSearchArgs are the arguments of file_search.
type FileSearchArgs struct {
	Name       string `json:"name" desc:"The VM to search in." pattern:"name"`
	Pattern    string `json:"pattern" desc:"RE2 expression, such as TODO|FIXME, matched line by line." min:"1" max:"65536" holds:"text"`
	Path       string `json:"path,omitempty" desc:"File or folder to search. Default: the VM's working folder." max:"4096" holds:"text"`
	Glob       string `json:"glob,omitempty" desc:"Search only the files that match, such as *.{c,h}, at any depth." max:"1024" holds:"text"`
	IgnoreCase bool   `json:"ignore_case,omitempty" desc:"Match in any letter case."`
	Literal    bool   `json:"literal,omitempty" desc:"Take pattern as plain text."`
	Context    int    `json:"context,omitempty" desc:"Lines to show before and after each match. Default 0." min:"0" max:"10"`
	SnapshotArg
	FilterArgs
	FilePaging
	FileUserArg
}

// FileSearchResult is the result of file_search.
type FileSearchResult struct {
	Matches     []FileMatch `json:"matches" desc:"The matching lines, by file and line."`
	NextCursor  string      `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
	NotSearched int         `json:"not_searched,omitempty" desc:"How many files this page passed over."`
	Notices     []string    `json:"notices,omitempty" desc:"What was not searched, and why."`
}

// FileMatch is a line that matched.
type FileMatch struct {
	Path   string   `json:"path" desc:"The file's absolute path."`
	Line   int      `json:"line" desc:"The line's number, from 1."`
	Text   string   `json:"text" desc:"The line. Of a long one, 400 bytes around the match."`
	Before []string `json:"before,omitempty" desc:"The lines before it."`
	After  []string `json:"after,omitempty" desc:"The lines after it."`
}
