package api

// FileMove gives a file, a link or a folder in a guest another path.
const FileMove Operation[FileMoveArgs, FileMoveResult] = "file_move"

// FileMoveArgs are the arguments of file_move.
type FileMoveArgs struct {
	Name string `json:"name" desc:"The VM that has the file." pattern:"name"`
	From string `json:"from" desc:"What to move. A link is not followed." min:"1" max:"4096" holds:"text"`
	Path string `json:"path" desc:"Its new path. Missing parents are made, and a file there is replaced." min:"1" max:"4096" holds:"text"`
	FileUserArg
}

// FileMoveResult is the result of file_move.
type FileMoveResult struct {
	FileDetails
	Undoable
}
