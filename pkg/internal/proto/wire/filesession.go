package wire

import "github.com/mirage/mirage/pkg/api"

// CallFileSession makes POSIX file calls with the permissions of one user. After its reply, the
// host sends a FileRequest for each, and at last KindEnd. The guest answers each with a FileReply,
// in order, so the host need not wait before its next request.
//
// A file's content travels in frames of KindData, which spares both ends a copy. One follows the
// request of a write, and one takes the place of the reply to a read that succeeds.
const CallFileSession Call[FileSession, None] = "file.session"

// FileSession names a user as Exec.User does. Relative paths start in that user's home.
type FileSession struct {
	User string
}

// The limits of a file session.
const (
	// MaxFileHandles is how many files and folders may be open at once.
	MaxFileHandles = 512
	// MaxFileRead is the most bytes that one FileReadAt returns.
	MaxFileRead = 256 << 10
	// MaxFilePage is the most entries of one FileReadDir, and the most ids of one kind in FileOwnerNames.
	MaxFilePage = 1024
)

// FileOp says what a FileRequest asks for.
type FileOp uint8

// The operations, with the fields of the request that each reads and those of the reply that it sets.
const (
	FileOpen    FileOp = 1 // Path, Flags, Mode → Handle
	FileOpenDir FileOp = 2 // Path → Handle
	FileClose   FileOp = 3 // Handle
	FileReadAt  FileOp = 4 // Handle, Offset, Count → the data, which is empty at the end
	FileWriteAt FileOp = 5 // Handle, Offset, the data
	FileSync    FileOp = 6 // Handle
	FileReadDir FileOp = 7 // Handle, Count → Entries, which is empty at the end

	FileStat    FileOp = 8  // Handle or Path → Attributes
	FileLstat   FileOp = 9  // Path → Attributes
	FileSetStat FileOp = 10 // Handle or Path, Changes
	FileStatFS  FileOp = 11 // Path → FileSystem

	FileMkdir    FileOp = 12 // Path, Mode
	FileRmdir    FileOp = 13 // Path
	FileRemove   FileOp = 14 // Path
	FileRename   FileOp = 15 // Path, NewPath, which must not exist
	FileReplace  FileOp = 16 // Path, NewPath, which may exist
	FileLink     FileOp = 17 // Path, NewPath
	FileSymlink  FileOp = 18 // Path, which is the link's content, and NewPath
	FileReadlink FileOp = 19 // Path → Path
	FileRealpath FileOp = 20 // Path, whose last part need not exist → Path

	FileOwnerNames FileOp = 21 // UIDs, GIDs → Users, Groups, with "" for an id that has no name
)

// FileRequest is one call in a file session.
type FileRequest struct {
	Op FileOp
	// Handle is never 0 for something that is open.
	Handle        uint64
	Path, NewPath string
	Flags         OpenFlags
	// Mode has the permissions of something new, before the umask.
	Mode       uint32
	Offset     int64
	Count      int
	Changes    AttributeChanges
	UIDs, GIDs []uint32
}

// OpenFlags are those of open(2), whose numbers differ between systems.
type OpenFlags struct {
	Read, Write, Append, Create, Truncate, Exclusive bool
}

// AttributeChanges has nil for each attribute that stays as it is.
type AttributeChanges struct {
	Size  *int64
	Owner *FileOwner
	Mode  *uint32
	Times *FileTimes
}

// FileOwner is a user and a group.
type FileOwner struct {
	UID, GID uint32
}

// FileTimes are in Unix seconds.
type FileTimes struct {
	Accessed, Modified int64
}

// FileReply answers a FileRequest.
type FileReply struct {
	// Failure is set if the request failed. The session goes on.
	Failure       *FileFailure
	Handle        uint64
	Path          string
	Attributes    FileAttributes
	Entries       []FileEntry
	FileSystem    FileSystem
	Users, Groups []string
}

// FileFailure is why one request failed.
type FileFailure struct {
	Code    api.Code
	Message string
}

// FileAttributes are a part of what stat(2) returns.
type FileAttributes struct {
	// Mode has the type and the permissions, in the bits that every Unix uses.
	Mode     uint32
	Size     int64
	Links    uint64
	Owner    FileOwner
	Modified int64
}

// FileEntry is a name in a folder, other than "." and "..". A link is not followed.
type FileEntry struct {
	Name       string
	Attributes FileAttributes
}

// FileSystem is a part of what statvfs(3) returns.
type FileSystem struct {
	BlockSize                           uint64
	Blocks, FreeBlocks, AvailableBlocks uint64
	Files, FreeFiles                    uint64
	MaxName                             uint64
	ReadOnly                            bool
}
