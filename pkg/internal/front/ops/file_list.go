package ops

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.FileList, &definition[api.FileListArgs, filesPlan[api.FileListArgs], api.FileListResult]{
		facts: op.Facts{
			Title: "List files in a VM",
			Description: "Describe a path in a VM (type, size, mode, owner, time) and, if it is a folder, " +
				"list it: one level, recursively, or by a glob. To find files by content, use " +
				"file_search. Entries come in order of name, a page at a time.",
			Toolset:    op.Files,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
			Unlisted:   []string{"user"},
		},
		resolve: resolveFileList,
		run:     runFileList,
	})
}

func resolveFileList(
	_ context.Context, c *Call, args *api.FileListArgs,
) (filesPlan[api.FileListArgs], error) {
	return planReading(c, args, &args.Name, args.Snapshot)
}

func runFileList(
	ctx context.Context, c *Call, plan filesPlan[api.FileListArgs],
) (api.FileListResult, error) {
	args := plan.args
	after, err := parseFileCursor(args.Cursor)
	if err != nil {
		return api.FileListResult{}, err
	}
	request := wire.ListFiles{
		Path:      args.Path,
		Glob:      args.Glob,
		Recursive: args.Recursive,
		Filter:    filterOf(args.FilterArgs),
		After:     after.path,
		Page:      pageOf(c, args.FilePaging),
		User:      args.User,
	}
	// Whoever leaves out what Git ignores does not want Git's own folder either.
	isDeep := args.Recursive || strings.Contains(args.Glob, "**") || strings.Contains(args.Glob, "/")
	if args.Gitignore && isDeep && !slices.Contains(strings.Split(args.Glob, "/"), ".git") {
		request.Filter.Exclude = slices.Concat([]string{".git"}, args.Exclude)
	}
	return withFiles(ctx, c, plan.files, func(guest guestFiles) (api.FileListResult, error) {
		if err := guest.checkOutsideVolumes(args.Path); err != nil {
			return api.FileListResult{}, err
		}
		listing, err := guest.ListFiles(ctx, request)
		if err != nil {
			return api.FileListResult{}, guest.explainMiss(args.Path, err)
		}
		result := describeListing(args, listing)
		result.Notices = append(result.Notices, guest.explainAbsentMount(args.Path)...)
		return result, nil
	})
}

func describeListing(args api.FileListArgs, listing wire.Listing) api.FileListResult {
	result := api.FileListResult{
		FileEntry: entryOf(listing.Self),
		Notices:   explainSkips("listed", listing.Self.Path, listing.Skips),
	}
	for _, info := range listing.Entries {
		result.Entries = append(result.Entries, entryOf(info))
	}
	if listing.More {
		result.NextCursor = fileCursor{path: listing.Entries[len(listing.Entries)-1].Path}.String()
	}
	if args.Glob != "" && args.Cursor == "" && len(listing.Entries) == 0 && result.Type != "file" {
		const advice = "It starts from that folder, and goes only as deep as its slashes unless it has **."
		result.Notices = append(result.Notices, explainEmptyGlob(args.Glob, listing.Self.Path, advice))
	}
	return result
}
