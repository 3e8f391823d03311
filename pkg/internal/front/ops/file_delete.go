package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.FileDelete, &definition[api.FileDeleteArgs, vmPlan[api.FileDeleteArgs], api.FileDeleteResult]{
		facts: op.Facts{
			Title: "Delete a file in a VM",
			Description: "Delete a file, link or folder in a running VM, for good; inside a writable " +
				"mount that deletes it on the host. A folder with content needs recursive, and one that " +
				"holds a mount point is refused. Use dry_run to see the extent, or vm_snapshot to be able " +
				"to go back. Returns how many files and folders were removed.",
			Toolset:    op.Files,
			Effect:     op.Destroy,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
			Unlisted:   []string{"user"},
		},
		resolve: resolveFileDelete,
		run:     runFileDelete,
		changes: func(plan vmPlan[api.FileDeleteArgs]) guestChange {
			return changeOfFile(plan.vm, plan.args.Path, plan.args.DryRun)
		},
	})
}

func resolveFileDelete(
	_ context.Context, c *Call, args *api.FileDeleteArgs,
) (vmPlan[api.FileDeleteArgs], error) {
	return planInGuest(c, args, &args.Name)
}

func runFileDelete(
	ctx context.Context, c *Call, plan vmPlan[api.FileDeleteArgs],
) (api.FileDeleteResult, error) {
	args := plan.args
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.FileDeleteResult, error) {
		request := wire.DeleteFile{Path: args.Path, Recursive: args.Recursive, DryRun: args.DryRun, User: args.User}
		deleted, err := guest.DeleteFile(ctx, request)
		if err != nil {
			return api.FileDeleteResult{}, err
		}
		return api.FileDeleteResult{
			Path:    deleted.Path,
			Files:   deleted.Files,
			Folders: deleted.Folders,
			Bytes:   deleted.Bytes,
			DryRun:  args.DryRun,
		}, nil
	})
}
