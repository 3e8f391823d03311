// Package remotefs is the protocol of a mounted host folder. The agent asks and
// the supervisor answers, one request at a time.
//
// Requests name files by path. The host keeps only open handles, which the agent
// can make again, and the outcomes of the latest changes. All else that a mount
// knows is in the guest's memory, so it travels with a snapshot. Snapshots keep
// old agents alive: numbers and layouts here never change.
package remotefs

import "time"

// Op is what a request asks for.
type Op uint32

// The operations, each with the fields that it reads. Stat and the Set
// operations take a Handle in place of a Path. Those that look up, make or
// change a file answer with its Attr.
const (
	Stat     Op = iota + 1 // Path
	List                   // Path, Data: the name to continue after. Answers entries, and More
	Readlink               // Path
	Open                   // Path, Flags, Mode. Answers a Handle
	Close                  // Handle
	Read                   // Handle, Offset, Size
	Write                  // Handle, Offset, Flags, Data
	Sync                   // Handle
	Mkdir                  // Path, Mode
	Symlink                // Path, Data: the target
	Link                   // Path, Data: the existing path
	Rename                 // Path, Data: the new path
	Unlink                 // Path
	Rmdir                  // Path
	SetMode                // Path, Mode
	SetSize                // Path, Offset
	SetTimes               // Path, Accessed, Modified
	Usage                  // Answers Capacity
)

// The flags of Open and Write.
const (
	ForReading uint32 = 1 << iota
	ForWriting
	Create
	Exclusive
	Truncate
	Append
)

// Limits of one message.
const (
	MaxPath = 4096
	MaxData = 1 << 20
)

// KeepTime in SetTimes leaves a time as it is.
const KeepTime int64 = -1 << 63

// Request is one question of the agent.
type Request struct {
	Op Op
	// ID names a change, so that the agent can learn its Outcome if the reply is
	// lost. It is zero in other requests, and from the agent of release 1.
	ID uint32

	Flags, Mode, Size uint32
	Handle            uint64
	Offset            int64
	// Accessed and Modified are Unix nanoseconds.
	Accessed, Modified int64
	// Path is slash-separated and below the folder. It is empty for the folder itself.
	Path string
	Data []byte
}

// Changes reports whether the request may change something on the host.
func (r Request) Changes() bool {
	switch r.Op {
	case Stat, List, Readlink, Read, Close, Sync, Usage:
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
	More   bool
	Handle uint64
	Attr   Attr
	Data   []byte
}

// Attr describes a file.
type Attr struct {
	Inode, Size, Blocks uint64
	// Accessed, Modified and Changed are Unix nanoseconds.
	Accessed, Modified, Changed int64
	// Mode holds the type and the permissions, as stat has them.
	Mode, Links uint32
}

// Settled reports whether the file has been still for so long that any further
// change will show in its times, however coarse the host's clock.
func (a Attr) Settled() bool { return time.Since(time.Unix(0, a.Changed)) > 2*time.Second }

// Entry is one name in a folder.
type Entry struct {
	Name string
	Attr Attr
}

// Capacity is the size of the host's file system.
type Capacity struct {
	Bytes, FreeBytes, Files, FreeFiles uint64
}
