package api

// FileEdit replaces exact text in a file of a guest.
const FileEdit Operation[FileEditArgs, FileEditResult] = "file_edit"

// FileEditArgs are the arguments of file_edit.
type FileEditArgs struct {
	Name       string  `json:"name" desc:"The VM that has the file to edit." pattern:"name"`
	Path       string  `json:"path" desc:"File to change, such as /src/main.c. At most 32 MiB." min:"1" max:"4096" holds:"text"`
	OldText    string  `json:"old_text,omitempty" desc:"The text to replace, with its exact spaces and tabs, and enough around it to be unique." min:"1" max:"500000" holds:"data"`
	NewText    *string `json:"new_text,omitempty" desc:"What takes its place. Empty deletes it." max:"500000" holds:"data"`
	ReplaceAll bool    `json:"replace_all,omitempty" desc:"Replace every occurrence."`
	Edits      []Edit  `json:"edits,omitempty" desc:"Several edits instead, made in order: all or none." max:"1000"`
	FileUserArg
}

// Edit is one of several edits of a file.
type Edit struct {
	OldText    string `json:"old_text" desc:"Text to replace." min:"1" max:"500000" holds:"data"`
	NewText    string `json:"new_text" desc:"Its replacement." max:"500000" holds:"data"`
	ReplaceAll bool   `json:"replace_all,omitempty" desc:"Every occurrence."`
}

// FileEditResult is the result of file_edit.
type FileEditResult struct {
	Path         string        `json:"path" desc:"The file that was changed."`
	Replacements int           `json:"replacements" desc:"How many occurrences were replaced."`
	Line         int           `json:"line" desc:"The line on which the first begins."`
	Edits        []EditOutcome `json:"edits,omitempty" desc:"With edits, what each did."`
	Undoable
}

// EditOutcome is what one of several edits did.
type EditOutcome struct {
	Replacements int `json:"replacements" desc:"How many occurrences it replaced."`
	Line         int `json:"line" desc:"The line of the first, after the edits before it."`
}
