package api

// FileWrite creates or replaces a file in a guest. Without Content it takes the caller's stream
// of input, and replaces nothing if that breaks.
const FileWrite Operation[FileWriteArgs, FileWriteResult] = "file_write"

// FileWriteArgs are the arguments of file_write.
type FileWriteArgs struct {
	Name     string  `json:"name" desc:"The VM to write in." pattern:"name"`
	Path     string  `json:"path" desc:"File or folder to make, absolute or from the VM's working folder." min:"1" max:"4096" holds:"text"`
	Content  *string `json:"content,omitempty" desc:"What the file is to hold. Required unless folder is set; may be empty." max:"33554432" holds:"data"`
	Encoding string  `json:"encoding,omitempty" desc:"base64 for binary content. Default text." enum:"text,base64" default:"text"`
	Mode     string  `json:"mode,omitempty" desc:"Octal, such as 755. Default: as it is, or 644 (755 for a folder)." pattern:"^0?[0-7]{3}$" holds:"text"`
	Append   bool    `json:"append,omitempty" desc:"Add to the end of the file."`
	Folder   bool    `json:"folder,omitempty" desc:"Make a folder, as mkdir -p does."`
	FileUserArg

	Metadata      []string `json:"metadata,omitempty" desc:"KEY=VALUE, to store as the extended attribute user.e2b.KEY." pattern:"^[^=]+=.*$" max:"512" holds:"data"`
	ClearMetadata bool     `json:"clear_metadata,omitempty" desc:"First remove the metadata that the file has."`
}

// FileWriteResult is the result of file_write.
type FileWriteResult struct {
	FileEntry
	Undoable
}
