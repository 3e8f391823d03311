package api

// FileWatch writes the changes in a guest's folder to its caller's stream of output, until the
// call is cancelled. Each is a FileEvent on a line of JSON. The call fails rather than lose one.
//
// The first event is FileSynced. Each byte of the caller's input asks for another.
const FileWatch Operation[FileWatchArgs, struct{}] = "file_watch"

// FileWatchArgs are the arguments of file_watch.
type FileWatchArgs struct {
	Name      string `json:"name" desc:"The VM that has the folder." pattern:"name"`
	Path      string `json:"path,omitempty" desc:"Folder to watch. Default: the VM's working folder." max:"4096" holds:"text"`
	Recursive bool   `json:"recursive,omitempty" desc:"Include subfolders, also those that appear later."`
	Details   bool   `json:"details,omitempty" desc:"Describe the file of each event."`
	FileUserArg
}

// FileEvent is one change in a watched folder.
type FileEvent struct {
	Type FileEventType `json:"type"`
	// Path is relative to the folder.
	Path string `json:"path,omitempty"`
	// Details describe the file a moment after the change, if it still exists. Their path is absolute.
	Details *FileDetails `json:"details,omitempty"`
}

// FileEventType says what has happened to a file.
type FileEventType string

// The types of events.
const (
	// FileCreated is also the event of the path that a file has moved to.
	FileCreated FileEventType = "created"
	FileWritten FileEventType = "written"
	FileRemoved FileEventType = "removed"
	// FileMovedAway has the path that the file had.
	FileMovedAway FileEventType = "moved_away"
	// FileAttributesChanged stands for a new mode, owner, time or extended attribute.
	FileAttributesChanged FileEventType = "attributes_changed"
	// FileSynced is no change. It follows all that had happened when it was asked for.
	FileSynced FileEventType = "synced"
)
