package ops

import (
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// FileList is file_list.
var FileList = &def[FileListArgs, FileListResult]{
	Info: op.Info{
		Name: "file_list", Title: "List files in a VM", Toolset: op.Files, Effect: op.Read, Idempotent: true,
		Description: "Describe a path in a running VM (type, size, mode, owner, time) and, if it is a folder, list it: one level, recursively, or by a glob. " +
			"Use it to look around or to find files by name; to find them by content use file_search. Entries come in the order of their names, a page at a time.",
	},
	Resolve: func(_ context.Context, c *call, in *FileListArgs) (op.Needs, error) { return needGuest(c, &in.Name) },
	Run:     listFiles,
}

// FileListArgs are the arguments of file_list.
type FileListArgs struct {
	Name      string `json:"name" desc:"The VM to look in." pattern:"name"`
	Path      string `json:"path,omitempty" desc:"File or folder to describe, such as /src. Default: the image's working folder." max:"4096"`
	Glob      string `json:"glob,omitempty" desc:"List only what matches below path, such as *.c, or **/*.{c,h} for any depth." max:"1024"`
	Recursive bool   `json:"recursive,omitempty" desc:"Include the content of subfolders."`
	FilterArgs
	FilePaging
}

// FilterArgs leave files out of a listing, a search or a copy.
type FilterArgs struct {
	Exclude   []string `json:"exclude,omitempty" desc:"Globs to leave out, as in .gitignore, such as node_modules or *.o." max:"1000"`
	Gitignore bool     `json:"gitignore,omitempty" desc:"Also leave out what Git ignores."`
}

func (a FilterArgs) filter() pathfilter.Filter {
	return pathfilter.Filter{Exclude: a.Exclude, Gitignore: a.Gitignore}
}

// FilePaging is Paging for what a guest pages itself.
type FilePaging struct {
	Limit  int    `json:"limit,omitempty" desc:"Most results to return. Default 100. A page also ends at about 10 KB." min:"1" max:"1000" default:"100"`
	Cursor string `json:"cursor,omitempty" desc:"The next_cursor of the previous page. Leave out for the first." max:"8192"`
}

func (p FilePaging) page(c *call) wire.Page {
	if c.Streams != nil { // A terminal has no budget.
		return wire.Page{Items: p.Limit, Bytes: 1 << 20}
	}
	return wire.Page{Items: p.Limit, Bytes: pageBytes}
}

// fileCursor is a place in a walk: a path, and in a search the last line that is done.
type fileCursor struct {
	path   string
	line   int
	resume wire.LineStart
}

// String encodes the path, since a file's name need not be text.
func (c fileCursor) String() string {
	text := strconv.Itoa(c.line) + "." + base64.RawURLEncoding.EncodeToString([]byte(c.path))
	if c.resume.Stamp != 0 {
		text += fmt.Sprintf(".%x.%x.%x", c.resume.Line, c.resume.Offset, c.resume.Stamp)
	}
	return text
}

func (p FilePaging) cursor() (fileCursor, error) {
	var c fileCursor
	if p.Cursor == "" {
		return c, nil
	}
	line, rest, _ := strings.Cut(p.Cursor, ".")
	encoded, resume, _ := strings.Cut(rest, ".")
	// A part that does not parse is caught below, as it does not encode to the same text.
	c.line, _ = strconv.Atoi(line)
	path, _ := base64.RawURLEncoding.DecodeString(encoded)
	c.path = string(path)
	_, _ = fmt.Sscanf(resume, "%x.%x.%x", &c.resume.Line, &c.resume.Offset, &c.resume.Stamp)
	if c.String() != p.Cursor || c.path == "" || c.resume.Offset < 0 {
		return fileCursor{}, errdefs.New(api.CodeInvalidArgument, "%.80q is not a cursor", p.Cursor).
			WithHint("Pass the next_cursor of the previous page as it is.")
	}
	return c, nil
}

// explainSkips returns a notice for each reason for which files in folder were passed over.
func explainSkips(verb, folder string, skips wire.Skips) (notices []string) {
	for _, skip := range skips {
		var names []string
		for _, name := range skip.Paths {
			names = append(names, fmt.Sprintf("%.300q", strings.TrimSuffix(folder, "/")+"/"+name))
		}
		list := strings.Join(names, ", ")
		if more := skip.Count - len(names); more > 0 {
			list += fmt.Sprintf(" and %d more", more)
		}
		notices = append(notices, fmt.Sprintf("Not %s (%.100s): %s.", verb, escape.Line(skip.Reason), list))
	}
	return notices
}

// explainEmptyGlob is the notice for a glob that selects nothing in folder.
func explainEmptyGlob(glob, folder, advice string) string {
	if strings.HasPrefix(glob, "!") {
		advice = "To leave files out, use --exclude (exclude)."
	}
	return fmt.Sprintf("The glob %q selects no file in %q. %s", glob, folder, advice)
}

// FileEntry describes a file.
type FileEntry struct {
	Path     string    `json:"path" desc:"Its path. In entries, relative to the listed folder."`
	Type     string    `json:"type" desc:"What it is." enum:"file,folder,link,other"`
	Size     int64     `json:"size" desc:"Its size in bytes."`
	Mode     string    `json:"mode" desc:"Its permissions in octal."`
	Owner    string    `json:"owner" desc:"Its user and group, as UID:GID."`
	Modified time.Time `json:"modified" desc:"When it was last changed."`
	Target   string    `json:"target,omitempty" desc:"Where a link leads."`
}

func entryOf(info wire.FileInfo) FileEntry {
	entry := FileEntry{Path: info.Path, Type: "other", Size: info.Size, Owner: fmt.Sprintf("%d:%d", info.UID, info.GID), Target: info.Target}
	switch info.Mode.Type() {
	case 0:
		entry.Type = "file"
	case fs.ModeDir:
		entry.Type = "folder"
	case fs.ModeSymlink:
		entry.Type = "link"
	}
	bits := info.Mode.Perm()
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if info.Mode&special != 0 {
			bits |= 0o1000 << i
		}
	}
	entry.Mode = fmt.Sprintf("%03o", uint32(bits))
	if year := info.Modified.Year(); year >= 0 && year <= 9999 { // JSON has no others
		entry.Modified = info.Modified.Truncate(time.Second)
	}
	return entry
}

// FileListResult is the result of file_list.
type FileListResult struct {
	FileEntry
	Entries    []FileEntry `json:"entries" desc:"What the folder holds."`
	NextCursor string      `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
	Notices    []string    `json:"notices,omitempty" desc:"What was not listed, and why."`
}

func listFiles(ctx context.Context, c *call, in FileListArgs) (FileListResult, error) {
	after, err := in.cursor()
	if err != nil {
		return FileListResult{}, err
	}
	request := wire.ListFiles{
		Path: in.Path, Glob: in.Glob, Recursive: in.Recursive, Filter: in.filter(), After: after.path, Page: in.page(c),
	}
	deep := in.Recursive || strings.Contains(in.Glob, "**") || strings.Contains(in.Glob, "/")
	if in.Gitignore && deep && !slices.Contains(strings.Split(in.Glob, "/"), ".git") {
		request.Filter.Exclude = slices.Concat([]string{".git"}, in.Exclude)
	}
	return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileListResult, error) {
		listing, err := guest.ListFiles(ctx, request)
		if err != nil {
			return FileListResult{}, err
		}
		result := FileListResult{FileEntry: entryOf(listing.Self), Notices: explainSkips("listed", listing.Self.Path, listing.Skips)}
		for _, info := range listing.Entries {
			result.Entries = append(result.Entries, entryOf(info))
		}
		if listing.More {
			result.NextCursor = fileCursor{path: listing.Entries[len(listing.Entries)-1].Path}.String()
		}
		if in.Glob != "" && in.Cursor == "" && len(listing.Entries) == 0 && result.Type != "file" {
			const advice = "It starts from that folder, and goes only as deep as its slashes unless it has **."
			result.Notices = append(result.Notices, explainEmptyGlob(in.Glob, listing.Self.Path, advice))
		}
		return result, nil
	})
}
