// Package remotefs is the protocol of a mounted host folder. The agent asks and
// the supervisor answers.
//
// Requests name files by path. The host carries them out in order, and the agent
// may send many before the first reply. All that a mount knows is in the guest's
// memory, so it travels with a snapshot, and a new server needs no state of the last.
//
// Snapshots keep old agents alive, so numbers and layouts here never change. The agent
// of release 1 sends no Tag, one request at a time, and the operations up to Usage.
package remotefs

// Op is what a request asks for.
type Op uint32

// The operations, each with the fields that it reads. Those that look up, make or
// change a file answer with its Attr.
//
// "File" stands for a Path and the Inode that it should lead to, or else for a Handle
// from Open. A file that has lost its name is found by its Inode while the host has it
// open: for a moment after each use, and from Keep until Release.
const (
	Stat     Op = iota + 1 // File, or only a Path
	List                   // Path, Data: the name to continue after, Size: the most entries
	Readlink               // Path
	Open                   // Path, Flags, Mode. Answers a Handle
	Close                  // Handle
	Read                   // File, Offset, Size
	Write                  // File, Offset, Flags, Data
	Sync                   // File, or the Path of a folder
	Mkdir                  // Path, Mode, Owner
	Symlink                // Path, Data: the target, Owner
	Link                   // Path, Data: the existing path, or else the Inode of a temporary file
	Rename                 // Path, Data: the new path, Flags, Inode: the file that is replaced
	Unlink                 // Path, Flags, Inode
	Rmdir                  // Path
	SetMode                // File, Mode
	SetSize                // File, Offset
	SetTimes               // File, Accessed, Modified
	Usage                  // Answers Capacity

	CreateFile      // Path, Flags, Mode, Owner
	CreateTemporary // Path: a folder, Mode, Owner. The file has no name, and is kept
	Keep            // File, Flags
	Release         // Inode
	CloseUnkept     // Closes the files that are open for writing only because of a recent use
	SetOwner        // File, Owner
	Allocate        // File, Offset, Length, Mode: that of Linux's fallocate
	SeekData        // File, Offset. Answers an Offset
	SeekHole        // File, Offset. Answers an Offset

	GetXattr    // File, Data: the name
	ListXattrs  // File. Answers names, each ended by a NUL
	SetXattr    // File, Flags, Data: the name, a NUL and the value
	RemoveXattr // File, Data: the name

	SetLock   // File, Locker, Flags, Offset, Length. It never waits, and unlocks if Flags has no access
	TestLock  // The same. Answers the Flags, Offset and Length of a lock that is in the way
	DropLocks // Locker

	AwaitChanges // Is answered, with Changes, once there are some
	CheckFolder  // Path. Compares what the guest knows of that folder, and answers Changes
	CheckAll     // The same for all folders

	ListNames // As List, but an entry has only its type, and is not tracked
)

// The flags of a request.
const (
	ForReading uint32 = 1 << iota
	ForWriting
	Create
	// Exclusive refuses a name that is taken.
	Exclusive
	Truncate
	Append
	// MustExist refuses an extended attribute that is not there yet.
	MustExist
	// Exchange makes a Rename swap two names.
	Exchange
	// KeepRemoved has Unlink and Rename keep the file that loses its name.
	KeepRemoved
	// DespiteMode says that the guest opened the file before its mode forbade that.
	DespiteMode
	// WholeFile makes a lock one of flock, and not of fcntl.
	WholeFile
	// Unawaited says that the guest's program has been told of success already.
	Unawaited
	// FollowsCreation stands for the Inode of an Unawaited CreateFile at the same Path.
	FollowsCreation
	// DespiteFolderMode lets a name be made or removed in a folder that is not writable.
	DespiteFolderMode
)

// The flags of a reply, beside ForReading and ForWriting for a lock.
const (
	// Roomy says that small writes to a new file will succeed, as far as the host can tell.
	// Of a new folder it says the same of files with ordinary names in it.
	Roomy uint32 = 1 << (iota + 16)
	// ExactNames says that a name which is not in the folder's listing does not exist.
	// That is not so on a disk that ignores letter case.
	ExactNames
	// HasChanges says that the host has changes to report.
	HasChanges
	// Kept confirms KeepRemoved.
	Kept
)

// The limits of the protocol.
const (
	MaxPath = 4096
	MaxData = 1 << 20
	// MaxOutcomes is how many changes an agent may have in flight, and still learn the
	// outcome of each.
	MaxOutcomes = 64
)

// KeepTime in SetTimes leaves a time as it is.
const KeepTime int64 = -1 << 63

// Request is one question of the agent.
type Request struct {
	Op Op
	// ID names a change, so that the agent can learn its Outcome if the reply is
	// lost. It is zero in other requests, and from the agent of release 1.
	ID uint32
	// Tag comes back in the reply.
	Tag uint32

	Flags, Mode, Size uint32
	Handle            uint64
	Offset            int64
	// Accessed and Modified are Unix nanoseconds.
	Accessed, Modified int64
	// Path is slash-separated and below the folder. It is empty for the folder itself.
	Path string
	Data []byte

	// The other fields travel only with a Tag.

	Inode uint64
	// Nameless says that the file has no Path.
	Nameless bool
	// Length is zero in a lock that has no end.
	Length int64
	// Locker tells one holder of locks on one file from all others.
	Locker uint64
	Owner  Owner
}

// Has reports whether the request has any of the flags.
func (r Request) Has(flags uint32) bool { return r.Flags&flags != 0 }

// Changes reports whether the request may change something on the host.
func (r Request) Changes() bool {
	switch r.Op {
	case Stat, List, ListNames, Readlink, Read, Close, Sync, Usage, Release, CloseUnkept,
		SeekData, SeekHole, GetXattr, ListXattrs, SetLock, TestLock, DropLocks,
		AwaitChanges, CheckFolder, CheckAll, Keep:
		return false
	case Open:
		return r.Flags != ForReading
	default:
		return true
	}
}

// Outcome is the part of a reply to a change that still holds on another stream.
type Outcome struct {
	ID, Errno uint32
	Attr      Attr
}

// Reply is the host's answer.
type Reply struct {
	// Errno has Linux's numbering, whatever the host.
	Errno  uint32
	Tag    uint32
	More   bool
	Handle uint64
	Attr   Attr
	Data   []byte

	// The other fields travel only with a Tag.

	Flags          uint32
	Offset, Length int64
}

// Has reports whether the reply has any of the flags.
func (r Reply) Has(flags uint32) bool { return r.Flags&flags != 0 }

// Attr describes a file. Its Mode is zero for a name that does not exist.
type Attr struct {
	Inode, Size, Blocks uint64
	// Accessed, Modified and Changed are Unix nanoseconds.
	Accessed, Modified, Changed int64
	// Mode holds the type and the permissions, as stat has them.
	Mode, Links uint32

	// The other fields travel only with a Tag.

	Owner Owner
	// Tracked says that the host will report the next change of this name, or its arrival.
	// So the guest may cache it without a time limit.
	Tracked bool
}

// Exists reports whether there is a file.
func (a Attr) Exists() bool { return a.Mode != 0 }

// Owner is the user and the group that guests see. The host's file stays the host user's.
type Owner struct {
	UID, GID uint32
	// IsSet is false for a file that belongs to the image's user.
	IsSet bool
}

// Entry is one name in a folder.
type Entry struct {
	Name string
	Attr Attr
}

// Change is the present state of a path that the guest has cached, or that lies in a
// folder that it knows.
type Change struct {
	Path   string
	Attr   Attr
	Events Events
}

// Events is a set of the things that have happened to a path.
type Events uint32

// The bits of Events. A file that was replaced has both Deleted and Created.
const (
	Deleted Events = 1 << iota
	Created
	Written
	AttributesChanged
	// MayBeWritten says that the content may differ although the attributes do not.
	MayBeWritten
	// Closed says that a program has closed it after writing.
	Closed
	// MovedAway goes with Deleted, and MovedHere with Created, if that was by a rename.
	MovedAway
	MovedHere
)

// Capacity is the size of the host's file system.
type Capacity struct {
	Bytes, FreeBytes, Files, FreeFiles uint64
}
