package wire

import (
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// The calls on a guest's files. A path that is not absolute starts from the
// default working directory, or with ~ from the home of the request's User. That is the
// default user if it is empty, and also owns what the call makes.
const (
	CallReadFile Call[ReadFile, FileContent] = "file.read"
	// CallWriteFile takes the content as its byte stream.
	CallWriteFile  Call[WriteFile, FileInfo]  = "file.write"
	CallEditFile   Call[EditFile, Edited]     = "file.edit"
	CallListFiles  Call[ListFiles, Listing]   = "file.list"
	CallSearch     Call[Search, Found]        = "file.search"
	CallDeleteFile Call[DeleteFile, Deleted]  = "file.delete"
	CallPack       Call[Pack, archive.Report] = "file.pack"
	CallUnpack     Call[Unpack, Unpacked]     = "file.unpack"
)

// The limits of the file calls.
const (
	// MaxRead is the most that one ReadFile returns.
	MaxRead = 2 << 20
	// MaxEdited is the size of the largest file that can be edited.
	MaxEdited = 32 << 20
	// MaxMatchLine is the length to which a line that a search shows is cut.
	MaxMatchLine = 400
	// MaxSkipReasons and MaxSkipNames bound the Skips of a page.
	MaxSkipReasons = 16
	MaxSkipNames   = 5
)

// FileInfo describes a file without following a link.
type FileInfo struct {
	Path     string
	Mode     fs.FileMode
	Size     int64
	Modified time.Time
	UID, GID uint32
	// Target is where a link leads.
	Target string
	// Details is nil unless the request has asked for them.
	Details *FileDetails
}

// ReadFile asks for up to Limit bytes of a file.
type ReadFile struct {
	Path string
	// Offset counts from the end when it is negative.
	Offset int64
	// SkipLines is how many lines to pass over after Offset.
	SkipLines int
	Limit     int
	User      string
}

// FileContent is a piece of a file.
type FileContent struct {
	Path         string
	Size, Offset int64
	Data         []byte
	More         bool
	// Encoding is Unmarked unless the file is text in UTF-16. Data is never converted.
	Encoding textfile.Encoding
	// KnowsEncodings is false for an agent that reads and edits all files as plain bytes.
	KnowsEncodings bool
	// Inode shows whether two pieces are of the same file. An older agent leaves it out.
	Inode uint64
}

// WriteFile replaces a file, and makes its parents.
type WriteFile struct {
	Path string
	// Mode is nil to keep that of an existing file.
	Mode *fs.FileMode
	// Append adds to the file, in place.
	Append bool
	// Folder makes a folder instead.
	Folder bool
	// Text holds appended content to the file's encoding: it is converted for UTF-16,
	// and refused if it would mix two encodings.
	Text bool
	User string
	// ClearMetadata removes the file's metadata, before that of Metadata is added.
	ClearMetadata bool
	Metadata      []Metadatum
}

// EditFile replaces text that occurs once, or All of its occurrences.
type EditFile struct {
	Path, Old, New string
	All            bool
	User           string
}

// Edited is the outcome of an EditFile.
type Edited struct {
	Path         string
	Replacements int
	// Line is where the first replacement begins.
	Line int
}

// ListFiles describes a path and, if it is a folder, what it holds.
type ListFiles struct {
	Path, Glob string
	Recursive  bool
	Filter     pathfilter.Filter
	// After is the path of the last entry of the page before.
	After string
	Page  Page
	User  string
	// Depth, unless it is 0, is how many levels to list.
	Depth int
	// Detailed asks for the Details of each file.
	Detailed bool
}

// Listing is one page of a folder. The paths of Entries are relative to Self's.
type Listing struct {
	Self    FileInfo
	Entries []FileInfo
	More    bool
	Skips   Skips
}

// Search looks for a regular expression in a file, or in the text files of a folder.
type Search struct {
	Path, Pattern, Glob string
	Filter              pathfilter.Filter
	Context             int
	// AfterPath and AfterLine are the last line that the pages before have covered.
	AfterPath string
	AfterLine int
	Page      Page
	// Resume spares the agent the lines before it in AfterPath.
	Resume LineStart
	User   string
}

// LineStart is the offset at which a line begins. It holds only while the file's
// size and time give the same Stamp.
type LineStart struct {
	Line          int
	Offset, Stamp int64
}

// Found is one page of matches. Their paths are relative to Folder.
type Found struct {
	Folder  string
	Matches []Match
	More    bool
	// AfterPath, AfterLine and Resume are those of the Search for the next page.
	// An older agent leaves them out, and its next page follows the last match.
	AfterPath string
	AfterLine int
	Resume    LineStart
	// NoneSelected says that the folder has no file that the globs let through.
	NoneSelected bool
	Skips        Skips
	// ReportsSkips is false for an agent that passes over files without a word.
	ReportsSkips bool
}

// Skips are the files and folders that a page has passed over.
type Skips []Skip

// Skip counts those that have one reason, and names the first few.
type Skip struct {
	Reason string
	Count  int
	Paths  []string
}

// Add records a skipped path. When only one more reason fits, all new reasons become "unreadable".
func (s *Skips) Add(path, reason string) {
	if s.index(reason) < 0 && len(*s) >= MaxSkipReasons-1 {
		reason = "unreadable"
	}
	i := s.index(reason)
	if i < 0 {
		i = len(*s)
		*s = append(*s, Skip{Reason: reason})
	}
	skip := &(*s)[i]
	skip.Count++
	if len(skip.Paths) < MaxSkipNames {
		skip.Paths = append(skip.Paths, path)
	}
}

func (s Skips) index(reason string) int {
	return slices.IndexFunc(s, func(skip Skip) bool { return skip.Reason == reason })
}

// Fits reports whether an honest agent can have sent s.
func (s Skips) Fits() bool {
	for _, skip := range s {
		if len(skip.Paths) > min(MaxSkipNames, skip.Count) || skip.Count > math.MaxInt32 {
			return false
		}
	}
	return len(s) <= MaxSkipReasons
}

// Match is a line that matched, and its neighbours.
type Match struct {
	Path          string
	Line          int
	Text          string
	Before, After []string
}

// DeleteFile deletes a file, a link or a folder.
type DeleteFile struct {
	Path              string
	Recursive, DryRun bool
	User              string
}

// Deleted counts what a DeleteFile removed, or would remove.
type Deleted struct {
	Path           string
	Files, Folders int
	Bytes          int64
}

// Pack asks for a file or a tree as the call's byte stream: see package archive.
type Pack struct {
	Path   string
	Filter pathfilter.Filter
	// Pieces says that the host reads more than a plain tar.
	Pieces bool
}

// Unpack writes the call's byte stream to an archive.Target.
type Unpack struct{ Path, Name string }

// Unpacked says where a copy landed and what it held.
type Unpacked struct {
	Path   string
	Report archive.Report
}
