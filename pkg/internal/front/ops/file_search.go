package ops

import (
	"context"
	"fmt"
	"path"
	"regexp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.FileSearch, &definition[api.FileSearchArgs, filesPlan[api.FileSearchArgs], api.FileSearchResult]{
		facts: op.Facts{
			Title: "Search files in a VM",
			Description: "Find the lines that match a regular expression in a file or a folder of a " +
				"VM, like grep -rn. In a folder, binary files, links and .git are passed over. " +
				"To find files by name use file_list. Returns each match's path, line number and text, a " +
				"page at a time, ready for file_read and file_edit.",
			Toolset:    op.Files,
			Effect:     op.Read,
			AmountsTo:  op.Names(api.FileRead),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
			Unlisted:   []string{"user"},
		},
		resolve: resolveFileSearch,
		run:     runFileSearch,
	})
}

func resolveFileSearch(
	_ context.Context, c *Call, args *api.FileSearchArgs,
) (filesPlan[api.FileSearchArgs], error) {
	return planReading(c, args, &args.Name, args.Snapshot)
}

func runFileSearch(
	ctx context.Context, c *Call, plan filesPlan[api.FileSearchArgs],
) (api.FileSearchResult, error) {
	args := plan.args
	after, err := parseFileCursor(args.Cursor)
	if err != nil {
		return api.FileSearchResult{}, err
	}
	request := wire.Search{
		Path:      args.Path,
		Pattern:   args.Pattern,
		Glob:      args.Glob,
		Filter:    filterOf(args.FilterArgs),
		Context:   args.Context,
		AfterPath: after.path,
		AfterLine: after.line,
		Resume:    after.resume,
		Page:      pageOf(c, args.FilePaging),
		User:      args.User,
	}
	if args.Literal {
		request.Pattern = regexp.QuoteMeta(request.Pattern)
	}
	if args.IgnoreCase {
		request.Pattern = "(?i)" + request.Pattern
	}
	return withFiles(ctx, c, plan.files, func(guest guestFiles) (api.FileSearchResult, error) {
		if err := guest.checkOutsideVolumes(args.Path); err != nil {
			return api.FileSearchResult{}, err
		}
		found, err := guest.Search(ctx, request)
		if err != nil {
			return api.FileSearchResult{}, guest.explainMiss(args.Path, err)
		}
		result := api.FileSearchResult{NextCursor: nextSearchPage(found), Notices: explainSearch(args, found)}
		result.Notices = append(result.Notices, guest.explainAbsentMount(args.Path)...)
		for _, match := range found.Matches {
			match.Path = path.Join(found.Folder, match.Path)
			result.Matches = append(result.Matches, api.FileMatch(match))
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
		return fileCursor{path: found.AfterPath, line: found.AfterLine, resume: found.Resume}.String()
	}
	last := found.Matches[len(found.Matches)-1]
	return fileCursor{path: last.Path, line: last.Line}.String()
}

// explainSearch says why a search may have missed what the caller looks for.
func explainSearch(in api.FileSearchArgs, found wire.Found) []string {
	notices := explainSkips("searched", found.Folder, found.Skips)
	switch {
	case !found.ReportsSkips && in.Cursor == "":
		notices = append(notices, "This VM's agent passes over UTF-16, binary and unreadable files, "+
			"and the end of very long lines, without naming them. "+oldAgentHint)
	case found.NoneSelected && in.Glob != "":
		const advice = "With a slash it starts from that folder. It has to match files, as src/** does."
		notices = append(notices, explainEmptyGlob(in.Glob, found.Folder, advice))
	case found.NoneSelected && (in.Gitignore || len(in.Exclude) > 0):
		notices = append(notices, fmt.Sprintf("No file in %q is left to search after the exclusions.", found.Folder))
	}
	return notices
}
