package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.VMDiff, &definition[api.DiffArgs, diffPlan, api.DiffResult]{
		facts: op.Facts{
			Title: "Show what a VM changed",
			Description: "Show what was changed in a workspace (see vm_create and vm_run): a summary, " +
				"the files, then a patch, in pages. Ignored files are left out. Read it before vm_apply. " +
				"With since, it lists what changed on any VM's whole disk after a snapshot, as by an " +
				"installer. It works on a stopped VM too.",
			Toolset:    op.Files,
			Effect:     op.Read,
			AmountsTo:  op.Names(api.FileRead),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
			Unlisted:   []string{"for_terminal"},
		},
		resolve: resolveDiff,
		run:     runDiff,
	})
}

// diffPlan has either a workspace's changes or a snapshot to compare with.
type diffPlan struct {
	op.Needs
	args   api.DiffArgs
	source changeSource
	from   diffCursor
	since  *sincePlan
}

func resolveDiff(_ context.Context, c *Call, args *api.DiffArgs) (plan diffPlan, err error) {
	if args.Since != "" {
		since, err := resolveDiffSince(c, args)
		return diffPlan{Needs: since.Needs, since: &since}, err
	}
	plan.from, err = parseDiffCursor(args.Cursor)
	if err != nil {
		return plan, err
	}
	plan.source, err = resolveChanges(c, &plan.Needs, &args.Name, args.Paths)
	plan.args = *args
	if errdefs.Is(err, api.CodeWrongState) {
		e := errdefs.From(err)
		return plan, e.WithHint("To compare its disk with a snapshot, add --since (since). %s", e.Hint)
	}
	return plan, err
}

func runDiff(ctx context.Context, c *Call, plan diffPlan) (api.DiffResult, error) {
	if plan.since != nil {
		return diffSince(ctx, c, *plan.since)
	}
	return withSource(ctx, c, plan.source, func(source openedSource) (api.DiffResult, error) {
		changes, err := source.changes(ctx)
		if err != nil {
			return api.DiffResult{}, err
		}
		if c.Streams.TakesOutput() {
			return streamPatch(c.Streams.Stdout, changes, plan.args.ForTerminal)
		}
		size := patchPageBytes
		if c.Client.IsPerson() {
			size = personPatchPageBytes
		}
		return pageOfDiff(changes, plan.args, plan.from, size)
	})
}
