package api

// FileRead reads a file in a guest. A caller that takes a stream of output gets the file's exact
// bytes there, from Offset to MaxBytes or to the end, and a result without Content. In a result,
// Content is cut at 256 KiB.
const FileRead Operation[FileReadArgs, FileReadResult] = "file_read"

// FileReadArgs are the arguments of file_read.
type FileReadArgs struct {
	Name        string   `json:"name" desc:"The VM that has the file." pattern:"name"`
	Path        string   `json:"path,omitempty" desc:"File to read, absolute or from the VM's working folder." min:"1" max:"4096" holds:"text"`
	Paths       []string `json:"paths,omitempty" desc:"Several files instead. They share max_bytes; one that fails spoils no other." max:"100" holds:"text"`
	StartLine   int      `json:"start_line,omitempty" desc:"First line to return, counting from 1." min:"1" max:"2000000000"`
	MaxLines    int      `json:"max_lines,omitempty" desc:"Most lines to return. Default: as many as fit." min:"1" max:"2000000000"`
	Offset      int64    `json:"offset,omitempty" desc:"First byte to return, such as a next_offset. Negative counts from the end. Default 0." min:"-1000000000000000" max:"1000000000000000"`
	MaxBytes    int      `json:"max_bytes,omitempty" desc:"Default 10000. Many clients cut a result above 30000." min:"1" max:"1000000000000000"`
	Encoding    string   `json:"encoding,omitempty" desc:"base64 returns the exact bytes, whatever they are. Default auto." enum:"auto,base64" default:"auto"`
	ConvertText bool     `json:"convert_text,omitempty" desc:"In streamed output, convert UTF-16 to UTF-8 and report other encodings."`
	SnapshotArg
	FileUserArg
}

// FileReadResult is the result of file_read.
type FileReadResult struct {
	Attachment
	Path       string     `json:"path,omitempty" desc:"The file's absolute path."`
	Size       int64      `json:"size" desc:"Its size in bytes."`
	Encoding   string     `json:"encoding,omitempty" desc:"What content is. With image it is empty, and the picture comes beside the result." enum:"text,base64,image"`
	Offset     int64      `json:"offset" desc:"The byte at which content begins."`
	Content    string     `json:"content" desc:"What was read."`
	Truncated  bool       `json:"truncated" desc:"Whether the file goes on after content."`
	NextOffset int64      `json:"next_offset,omitempty" desc:"The offset from which to read the rest."`
	NextLine   int        `json:"next_line,omitempty" desc:"The start_line from which to read the rest, when that is known."`
	Next       string     `json:"next,omitempty" desc:"What to call to get more."`
	Notices    []string   `json:"notices,omitempty" desc:"What to know of the file's encoding."`
	Files      []FilePart `json:"files,omitempty" desc:"With paths, each file in order. Of the rest, only truncated then counts."`
}

// FilePart is what was read of one of several files. Its fields are as in FileReadResult.
type FilePart struct {
	Path       string   `json:"path" desc:"The file."`
	Error      string   `json:"error,omitempty" desc:"Why it could not be read: the code, the cause and what to do."`
	Size       int64    `json:"size" desc:"Its size in bytes."`
	Encoding   string   `json:"encoding,omitempty" desc:"What content is. With image it is empty." enum:"text,base64,image"`
	Offset     int64    `json:"offset,omitempty" desc:"The byte at which content begins."`
	Content    string   `json:"content" desc:"What was read."`
	Truncated  bool     `json:"truncated,omitempty" desc:"Whether the file goes on after content."`
	NextOffset int64    `json:"next_offset,omitempty" desc:"The offset from which to read the rest."`
	NextLine   int      `json:"next_line,omitempty" desc:"The start_line from which to read the rest, when that is known."`
	Next       string   `json:"next,omitempty" desc:"What to call to get more."`
	Notices    []string `json:"notices,omitempty" desc:"What to know of the file's encoding."`
}
