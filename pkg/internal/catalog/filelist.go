package catalog

import (
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/machine"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/tree"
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
	Gitignore bool     `json:"gitignore,omitempty" desc:"Also leave out what .gitignore files name."`
}

func (a FilterArgs) filter() tree.Filter {
	return tree.Filter{Exclude: a.Exclude, Gitignore: a.Gitignore}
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

// fileCursor encodes a place in a walk. A file's name need not be text.
func fileCursor(path string, line int) string {
	return strconv.Itoa(line) + "." + base64.RawURLEncoding.EncodeToString([]byte(path))
}

func (p FilePaging) after() (path string, line int, err error) {
	if p.Cursor == "" {
		return "", 0, nil
	}
	number, encoded, _ := strings.Cut(p.Cursor, ".")
	line, err = strconv.Atoi(number)
	decoded, errPath := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || errPath != nil || len(decoded) == 0 {
		return "", 0, errdefs.New(errdefs.InvalidArgument, "%.80q is not a cursor", p.Cursor).WithHint("Pass the next_cursor of the previous page as it is.")
	}
	return string(decoded), line, nil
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
}

func listFiles(ctx context.Context, c *call, in FileListArgs) (FileListResult, error) {
	after, _, err := in.after()
	if err != nil {
		return FileListResult{}, err
	}
	request := wire.ListFiles{Path: in.Path, Glob: in.Glob, Recursive: in.Recursive, Filter: in.filter(), After: after, Page: in.page(c)}
	return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileListResult, error) {
		listing, err := guest.ListFiles(ctx, request)
		result := FileListResult{FileEntry: entryOf(listing.Self)}
		for _, info := range listing.Entries {
			result.Entries = append(result.Entries, entryOf(info))
		}
		if listing.More {
			result.NextCursor = fileCursor(listing.Entries[len(listing.Entries)-1].Path, 0)
		}
		return result, err
	})
}

// FileSearch is file_search.
var FileSearch = &def[FileSearchArgs, FileSearchResult]{
	Info: op.Info{
		Name: "file_search", Title: "Search files in a VM", Toolset: op.Files, Effect: op.Read, Idempotent: true,
		Description: "Find the lines that match a regular expression in a file or a folder of a running VM, like grep -rn. Binary files, links and .git " +
			"are passed over. To find files by name use file_list. Returns each match's path, line number and text, a page at a time, ready for file_read and file_edit.",
	},
	Resolve: func(_ context.Context, c *call, in *FileSearchArgs) (op.Needs, error) { return needGuest(c, &in.Name) },
	Run:     searchFiles,
}

// FileSearchArgs are the arguments of file_search.
type FileSearchArgs struct {
	Name       string `json:"name" desc:"The VM to search in." pattern:"name"`
	Pattern    string `json:"pattern" desc:"Regular expression in RE2 syntax, such as TODO|FIXME. It is matched against one line at a time." min:"1" max:"65536"`
	Path       string `json:"path,omitempty" desc:"File or folder to search, such as /src. Default: the image's working folder." max:"4096"`
	Glob       string `json:"glob,omitempty" desc:"Search only the files that match, such as *.{c,h}, at any depth." max:"1024"`
	IgnoreCase bool   `json:"ignore_case,omitempty" desc:"Match in any letter case."`
	Literal    bool   `json:"literal,omitempty" desc:"Take pattern as plain text."`
	Context    int    `json:"context,omitempty" desc:"Lines to show before and after each match. Default 0." min:"0" max:"10"`
	FilterArgs
	FilePaging
}

// FileSearchResult is the result of file_search.
type FileSearchResult struct {
	Matches    []FileMatch `json:"matches" desc:"The matching lines, by file and line."`
	NextCursor string      `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
}

// FileMatch is a line that matched.
type FileMatch struct {
	Path   string   `json:"path" desc:"The file's absolute path."`
	Line   int      `json:"line" desc:"The line's number, from 1."`
	Text   string   `json:"text" desc:"The line. Of a long one, 400 bytes around the match."`
	Before []string `json:"before,omitempty" desc:"The lines before it."`
	After  []string `json:"after,omitempty" desc:"The lines after it."`
}

func searchFiles(ctx context.Context, c *call, in FileSearchArgs) (_ FileSearchResult, err error) {
	request := wire.Search{Path: in.Path, Pattern: in.Pattern, Glob: in.Glob, Filter: in.filter(), Context: in.Context, Page: in.page(c)}
	if request.AfterPath, request.AfterLine, err = in.after(); err != nil {
		return FileSearchResult{}, err
	}
	if in.Literal {
		request.Pattern = regexp.QuoteMeta(request.Pattern)
	}
	if in.IgnoreCase {
		request.Pattern = "(?i)" + request.Pattern
	}
	return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (result FileSearchResult, err error) {
		found, err := guest.Search(ctx, request)
		for _, match := range found.Matches {
			if found.More {
				result.NextCursor = fileCursor(match.Path, match.Line)
			}
			match.Path = path.Join(found.Folder, match.Path)
			result.Matches = append(result.Matches, FileMatch(match))
		}
		return result, err
	})
}
