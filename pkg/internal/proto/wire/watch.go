package wire

// CallWatch is answered with Changes until the host hangs up, or with a failure once one would
// be lost. The first are Synced. Each None that the host sends asks for Synced again.
const CallWatch Call[Watch, Changes] = "file.watch"

// MaxChanges is the most changes in one message.
const MaxChanges = 64

// Watch asks for the changes in a folder.
type Watch struct {
	Path, User string
	Recursive  bool
	// Detailed asks for the File of each change.
	Detailed bool
}

// Changes are some changes, in the order in which they happened.
type Changes struct {
	Changes []Change
	// Synced says that all have been sent that had happened when the host asked.
	Synced bool
}

// Change is what has happened to one path, which is relative to the watched folder.
type Change struct {
	Kind ChangeKind
	Path string
	// File is nil if it no longer exists. Its path is absolute.
	File *FileInfo
}

// ChangeKind says what has happened.
type ChangeKind uint8

// The kinds. A move is MovedAway for the old path, and Created for the new one.
const (
	Created ChangeKind = iota
	Written
	Removed
	MovedAway
	AttributesChanged
)
