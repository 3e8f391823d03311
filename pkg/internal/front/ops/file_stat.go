package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.FileStat, &definition[api.FileStatArgs, filesPlan[api.FileStatArgs], api.FileStatResult]{
		facts: op.Facts{
			Title:       "Describe files in a VM in full",
			Description: "List files with the names of their owners, their metadata, and what links lead to.",
			Toolset:     op.PeopleOnly,
			Effect:      op.Read,
			AmountsTo:   op.OnlyItself(),
			Reach:       op.UsesGuest,
			Sandbox:     op.NotInSandbox,
			Cost:        op.Free,
			Route:       op.ToOwner,
			Idempotent:  true,
			JudgedAs:    api.FileList.Name(),
		},
		resolve: resolveFileStat,
		run:     runFileStat,
	})
}

func resolveFileStat(_ context.Context, c *Call, args *api.FileStatArgs) (filesPlan[api.FileStatArgs], error) {
	plan, err := planReading(c, args, &args.Name, "")
	listing := api.FileListArgs{Path: args.Path, Recursive: args.Depth > 1, FileUserArg: args.FileUserArg}
	op.AddCall(&plan.Needs, api.FileList, listing)
	return plan, err
}

func runFileStat(ctx context.Context, c *Call, plan filesPlan[api.FileStatArgs]) (api.FileStatResult, error) {
	args := plan.args
	after, err := parseFileCursor(args.Cursor)
	if err != nil {
		return api.FileStatResult{}, err
	}
	request := wire.ListFiles{Path: args.Path, After: after.path, User: args.User, Depth: args.Depth, Detailed: true}
	if args.Depth > 0 {
		request.Page = wire.Page{Items: 5000, Bytes: 1 << 20}
	}
	return withFiles(ctx, c, plan.files, func(guest guestFiles) (api.FileStatResult, error) {
		if err := guest.checkOutsideVolumes(args.Path); err != nil {
			return api.FileStatResult{}, err
		}
		listing, err := guest.ListFiles(ctx, request)
		if err != nil {
			return api.FileStatResult{}, guest.explainMiss(args.Path, err)
		}
		if listing.Self.Details == nil {
			return api.FileStatResult{}, errdefs.New(api.CodeUnsupported,
				"the guest has an older agent, which cannot describe files in full").WithHint(oldAgentHint)
		}
		result := api.FileStatResult{FileDetails: detailsOf(listing.Self)}
		for _, info := range listing.Entries {
			result.Entries = append(result.Entries, detailsOf(info))
		}
		if listing.More {
			result.NextCursor = fileCursor{path: listing.Entries[len(listing.Entries)-1].Path}.String()
		}
		return result, nil
	})
}

func detailsOf(info wire.FileInfo) api.FileDetails {
	known := cmp.Or(info.Details, &wire.FileDetails{})
	details := api.FileDetails{
		FileEntry: entryOf(info),
		UserName:  cmp.Or(known.User, fmt.Sprint(info.UID)),
		GroupName: cmp.Or(known.Group, fmt.Sprint(info.GID)),
		Metadata:  map[string]string{},
	}
	if !details.Modified.IsZero() {
		details.Modified = info.Modified
	}
	if known.ResolvedPath != "" {
		target := entryOf(wire.FileInfo{Mode: known.ResolvedMode})
		details.Resolved = &api.ResolvedLink{Path: known.ResolvedPath, Type: target.Type, Mode: target.Mode}
	}
	for _, datum := range known.Metadata {
		details.Metadata[datum.Key] = datum.Value
	}
	return details
}
