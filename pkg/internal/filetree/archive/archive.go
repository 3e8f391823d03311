// Package archive moves a file or a tree as a tar stream, between two sides that
// need not trust each other.
//
// The first entry of a stream is named "." and is the thing copied. The others
// are relative to it, each folder right before its content. So the sender
// cannot name a place: the receiver alone decides where "." lands. A large or
// sparse file travels in an entry of Mirage's own: see typePieces.
package archive

import (
	"archive/tar"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	rootName   = "."
	bufferSize = 256 << 10
	// keptModeBits leaves out setuid and setgid.
	keptModeBits = 0o777 | unix.S_ISVTX
)

// MaxSkipped is how many skipped entries a Report names.
const MaxSkipped = 50

// Report says what a copy held. It travels from the guest, so fields are only
// ever appended.
type Report struct {
	Files        int    `json:"files" desc:"Regular files copied."`
	Folders      int    `json:"folders" desc:"Folders copied."`
	Links        int    `json:"links" desc:"Symbolic links copied."`
	Bytes        int64  `json:"bytes" desc:"Total size of the files."`
	SkippedCount int    `json:"skipped_count,omitempty" desc:"How many entries were left out, not counting excluded ones."`
	Skipped      []Skip `json:"skipped,omitempty" desc:"The first 50 entries that were left out."`
	// Changed names the first files that were written to while they were being copied.
	Changed []string `json:"-"`
}

// Skip is an entry that was left out.
type Skip struct {
	Path   string `json:"path" desc:"Path below the copied folder."`
	Reason string `json:"reason" desc:"Why it was left out."`
}

const (
	skipSpecial    = "a device, pipe or socket"
	skipHardLink   = "a hard link"
	skipOutward    = "a link that leaves the tree"
	skipCollision  = "its name collides with another"
	skipFenced     = "Mirage's own state"
	skipIgnored    = "Git ignores this folder, so only its tracked files are copied"
	skipOtherLinks = "only its other hard links, since the file is running or read-only"
)

// Skip records an entry that was left out.
func (r *Report) Skip(path, reason string) {
	r.SkippedCount++
	if len(r.Skipped) < MaxSkipped {
		r.Skipped = append(r.Skipped, Skip{Path: truncate(path), Reason: truncate(reason)})
	}
}

// count adds an entry that is a folder, a link or a file.
func (r *Report) count(entry *tar.Header) {
	switch entry.Typeflag {
	case tar.TypeDir:
		r.Folders++
	case tar.TypeSymlink:
		r.Links++
	default:
		r.Files++
		r.Bytes += entry.Size
	}
}

func (r *Report) noteChanged(path string) {
	if len(r.Changed) < MaxSkipped {
		r.Changed = append(r.Changed, truncate(path))
	}
}

// AddSkipped takes over what the other side of the copy says that it left out, or
// saw change.
func (r *Report) AddSkipped(other Report) {
	for _, path := range other.Changed {
		r.noteChanged(path)
	}
	named := other.Skipped[:min(len(other.Skipped), MaxSkipped)]
	for _, skipped := range named {
		r.Skip(skipped.Path, skipped.Reason)
	}
	// The other side may be hostile, so its count is kept within what is possible.
	total := min(max(other.SkippedCount, len(named)), defaultMaxEntries)
	r.SkippedCount += total - len(named)
}

// MoveBelow makes the report's paths those in a folder that holds the copy under name.
func (r *Report) MoveBelow(name string) {
	for i, skipped := range r.Skipped {
		r.Skipped[i].Path = name + "/" + skipped.Path
	}
	for i, changed := range r.Changed {
		r.Changed[i] = name + "/" + changed
	}
}

func truncate(text string) string {
	const limit = 200
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// inode identifies a file under whatever name it is reached.
type inode struct{ device, number uint64 }

func inodeOf(stat *unix.Stat_t) inode {
	//nolint:unconvert // Dev is narrower on macOS.
	return inode{device: uint64(stat.Dev), number: stat.Ino}
}

// fence is a set of folders that a copy never enters.
type fence []os.FileInfo

func newFence(paths []string) fence {
	var folders fence
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			folders = append(folders, info)
		}
	}
	return folders
}

func (f fence) has(info os.FileInfo) bool {
	for _, folder := range f {
		if os.SameFile(folder, info) {
			return true
		}
	}
	return false
}
