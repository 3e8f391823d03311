package ops

import (
	"context"
	"fmt"
	"path"
	"regexp"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// FileSearch is file_search.
var FileSearch = &def[FileSearchArgs, FileSearchResult]{
	Info: op.Info{
		Name: "file_search", Title: "Search files in a VM", Toolset: op.Files, Effect: op.Read, Idempotent: true,
		Description: "Find the lines that match a regular expression in a file or a folder of a running VM, like grep -rn. In a folder, binary files, " +
			"links and .git are passed over. To find files by name use file_list. Returns each match's path, line number and text, a page at a time, ready for file_read and file_edit.",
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
	Matches     []FileMatch `json:"matches" desc:"The matching lines, by file and line."`
	NextCursor  string      `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
	NotSearched int         `json:"not_searched,omitempty" desc:"How many files this page passed over."`
	Notices     []string    `json:"notices,omitempty" desc:"What was not searched, and why."`
}

// FileMatch is a line that matched.
type FileMatch struct {
	Path   string   `json:"path" desc:"The file's absolute path."`
	Line   int      `json:"line" desc:"The line's number, from 1."`
	Text   string   `json:"text" desc:"The line. Of a long one, 400 bytes around the match."`
	Before []string `json:"before,omitempty" desc:"The lines before it."`
	After  []string `json:"after,omitempty" desc:"The lines after it."`
}

func searchFiles(ctx context.Context, c *call, in FileSearchArgs) (FileSearchResult, error) {
	after, err := in.cursor()
	if err != nil {
		return FileSearchResult{}, err
	}
	request := wire.Search{
		Path: in.Path, Pattern: in.Pattern, Glob: in.Glob, Filter: in.filter(), Context: in.Context,
		AfterPath: after.path, AfterLine: after.line, Resume: after.resume, Page: in.page(c),
	}
	if in.Literal {
		request.Pattern = regexp.QuoteMeta(request.Pattern)
	}
	if in.IgnoreCase {
		request.Pattern = "(?i)" + request.Pattern
	}
	return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileSearchResult, error) {
		found, err := guest.Search(ctx, request)
		if err != nil {
			return FileSearchResult{}, err
		}
		result := FileSearchResult{NextCursor: nextSearchPage(found), Notices: explainSearch(in, found)}
		for _, match := range found.Matches {
			match.Path = path.Join(found.Folder, match.Path)
			result.Matches = append(result.Matches, FileMatch(match))
		}
		for _, skip := range found.Skips {
			result.NotSearched += skip.Count
		}
		return result, nil
	})
}

// nextSearchPage returns the cursor of the page after found, if there is one.
func nextSearchPage(found wire.Found) string {
	if !found.More {
		return ""
	}
	if found.AfterPath != "" {
		return fileCursor{found.AfterPath, found.AfterLine, found.Resume}.String()
	}
	last := found.Matches[len(found.Matches)-1]
	return fileCursor{path: last.Path, line: last.Line}.String()
}

// explainSearch says why a search may have missed what the caller looks for.
func explainSearch(in FileSearchArgs, found wire.Found) []string {
	notices := explainSkips("searched", found.Folder, found.Skips)
	switch {
	case !found.ReportsSkips && in.Cursor == "":
		notices = append(notices, "This VM's agent passes over UTF-16, binary and unreadable files, and the end of very long "+
			"lines, without naming them. "+oldAgentHint)
	case found.NoneSelected && in.Glob != "":
		const advice = "With a slash it starts from that folder. It has to match files, as src/** does."
		notices = append(notices, explainEmptyGlob(in.Glob, found.Folder, advice))
	case found.NoneSelected && (in.Gitignore || len(in.Exclude) > 0):
		notices = append(notices, fmt.Sprintf("No file in %q is left to search after the exclusions.", found.Folder))
	}
	return notices
}
