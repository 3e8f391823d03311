// Package copysource finds the files that a Dockerfile's COPY or ADD names. The host runs it on
// the build context and the guest on a stage, so that both follow the same rules, which are BuildKit's.
package copysource

import (
	"time"

	"golang.org/x/sys/unix"
)

// MaxEntries is the most files and folders that one instruction copies.
const MaxEntries = 1_000_000

// Role says what an Entry is to its copy.
type Role uint8

// The roles. A Source or an Archive is followed by the entries in it.
const (
	// Source is a file or a folder that the instruction names.
	Source Role = iota
	// Archive stands for a source that is unpacked.
	Archive
	// Member lies in the last Source or Archive.
	Member
	// Parent is a folder that is only copied because a Member lies in it.
	Parent
)

// Entry describes one file. It travels to the guest, so fields are only ever appended.
type Entry struct {
	Role Role
	// Path is the name of a Source. Otherwise it is relative to the Source or the Archive.
	Path string
	// Mode has the type and the permissions, as stat gives them.
	Mode     uint32
	UID, GID uint32
	ModTime  time.Time
	// Size is the length of the content, if HasContent.
	Size int64
	// Target is that of a symbolic link.
	Target string
	// SameAs makes the entry a hard link. It is the Path of an earlier Member.
	SameAs string
	// Major and Minor are the numbers of a device.
	Major, Minor uint32
	Xattrs       []Xattr
}

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// Type returns the file's type, such as unix.S_IFDIR.
func (e *Entry) Type() uint32 { return e.Mode & unix.S_IFMT }

// HasContent reports whether the entry is a regular file, and not a further name of one.
func (e *Entry) HasContent() bool { return e.Type() == unix.S_IFREG && e.SameAs == "" }

// IsSourceFolder reports whether the entry is a folder of which only the content is copied.
func (e *Entry) IsSourceFolder() bool { return e.Role == Source && e.Type() == unix.S_IFDIR }

// Identity returns the entry without what a build's cache disregards.
func (e *Entry) Identity() Entry {
	if e.IsSourceFolder() {
		return Entry{Role: Source, Mode: unix.S_IFDIR}
	}
	identity := *e
	identity.ModTime = time.Time{}
	return identity
}
