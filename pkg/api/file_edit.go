package api

// FileEdit replaces exact text in a file of a guest.
const FileEdit Operation[FileEditArgs, FileEditResult] = "file_edit"

// FileEditArgs are the arguments of file_edit.
type FileEditArgs struct {
	Name       string `json:"name" desc:"The VM that has the file to edit." pattern:"name"`
	Path       string `json:"path" desc:"File to change, such as /src/main.c. At most 32 MiB." min:"1" max:"4096" holds:"text"`
	OldText    string `json:"old_text" desc:"The text to replace, with its exact spaces and tabs, and enough around it to be unique." min:"1" max:"500000" holds:"data"`
	NewText    string `json:"new_text" desc:"What takes its place. Empty deletes it." max:"500000" holds:"data"`
	ReplaceAll bool   `json:"replace_all,omitempty" desc:"Replace every occurrence."`
}

// FileEditResult is the result of file_edit.
type FileEditResult struct {
	Path         string `json:"path" desc:"The file that was changed."`
	Replacements int    `json:"replacements" desc:"How many occurrences were replaced."`
	Line         int    `json:"line" desc:"The line on which the first begins."`
}
