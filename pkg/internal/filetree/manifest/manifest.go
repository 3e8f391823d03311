// Package manifest describes the files of a workspace as Git sees them: a path has a regular
// file, an executable one or a link, and folders exist only to hold those. Its encoding is
// the same between the host and the guest, and in the files that either stores.
package manifest

import (
	"crypto/sha256"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// The limits of a workspace.
const (
	MaxFiles      = 1_000_000
	MaxFileSize   = 16 << 30
	MaxPathLength = 4096
	// MaxLinkSize is the length of the longest target that a link can have.
	MaxLinkSize = 4096
)

// Kind says what is at a path. The numbers are stored.
type Kind uint8

// The kinds that a workspace holds.
const (
	Absent Kind = iota
	Regular
	Executable
	Link
	// The rest only answer a look at one path, where they stand in the way of a file.

	// Folder is a folder with something in it.
	Folder
	// Special is a device, a pipe or a socket.
	Special
	// Blocked is a path below something that is no folder, such as a link.
	Blocked
)

// KindOf returns the kind of what has a mode.
func KindOf(mode fs.FileMode) Kind {
	const ownerMayRun = 0o100
	switch {
	case mode.IsRegular() && mode&ownerMayRun != 0:
		return Executable
	case mode.IsRegular():
		return Regular
	case mode.Type() == fs.ModeSymlink:
		return Link
	case mode.IsDir():
		return Folder
	}
	return Special
}

// HasContent reports whether it is a file or a link. A link's content is its target.
func (k Kind) HasContent() bool { return k == Link || k.IsFile() }

// IsFile reports whether it is a regular file, executable or not.
func (k Kind) IsFile() bool { return k == Regular || k == Executable }

// Hash is the SHA-256 of a content.
type Hash [sha256.Size]byte

// Version is all that a diff compares. The zero value is that of an absent file.
type Version struct {
	Hash Hash
	Size int64
	Kind Kind
}

// VersionOf reads a content to its end. buffer is scratch space, and may be nil.
func VersionOf(kind Kind, content io.Reader, buffer []byte) (Version, error) {
	sum := sha256.New()
	// Hiding the reader's other methods makes the copy use the buffer.
	size, err := io.CopyBuffer(sum, struct{ io.Reader }{content}, buffer)
	return Version{Hash: Hash(sum.Sum(nil)), Size: size, Kind: kind}, err
}

// Stamp changes whenever a file is written, so a file whose stamp is the same need not be
// read again. Times are in nanoseconds since 1970.
type Stamp struct {
	Modified int64
	// Changed is the inode's time, which no program can set. It is zero in a stamp that was
	// taken too soon after a write to be relied on.
	Changed int64
	Inode   uint64
}

// Entry is what one path holds.
type Entry struct {
	// Path is slash-separated, and relative to the top of the workspace.
	Path string
	Version
	Stamp Stamp
	// Offset and Pack say where the host keeps the content.
	Offset int64
	Pack   uint32
	// Perm has the file's permissions. It is zero where they are left to whoever writes it.
	Perm fs.FileMode
}

// Unchanged reports whether a file that has not been read is sure to have the entry's content.
func (e Entry) Unchanged(now Entry) bool {
	return e.Stamp.Changed != 0 && e.Stamp == now.Stamp && e.Size == now.Size && e.Kind == now.Kind
}

// Folders is a set of folders, by their paths in a workspace.
type Folders map[string]bool

// AddAbove adds each folder on the way to a path.
func (f Folders) AddAbove(name string) {
	for dir := path.Dir(name); dir != "." && !f[dir]; dir = path.Dir(dir) {
		f[dir] = true
	}
}

// CheckPath refuses a path that could lead out of a workspace, or into its Git folder.
func CheckPath(path string) error {
	if len(path) > MaxPathLength || strings.Count(path, "/") > pathfilter.MaxDepth {
		return errdefs.New(api.CodeLimitExceeded,
			"the path %.100q… has more than %d bytes or %d folders", path, MaxPathLength, pathfilter.MaxDepth).
			WithHint("Delete it, or name it in .gitignore.")
	}
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." || name == ".git" || strings.IndexByte(name, 0) >= 0 {
			return errdefs.New(api.CodeCorrupt, "%.100q cannot be a path in a workspace", path)
		}
	}
	return nil
}
