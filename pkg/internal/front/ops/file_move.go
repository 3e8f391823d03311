package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.FileMove, &definition[api.FileMoveArgs, vmPlan[api.FileMoveArgs], api.FileMoveResult]{
		facts: op.Facts{
			Title:       "Move a file in a VM",
			Description: "Give a file, a link or a folder in a running VM another path.",
			Toolset:     op.PeopleOnly,
			Effect:      op.Change,
			AmountsTo:   op.OnlyItself(),
			Reach:       op.UsesGuest,
			Sandbox:     op.NotInSandbox,
			Cost:        op.Free,
			Route:       op.ToOwner,
			Overwrites:  true,
			JudgedAs:    api.FileWrite.Name(),
		},
		resolve: resolveFileMove,
		run:     runFileMove,
		changes: func(plan vmPlan[api.FileMoveArgs]) guestChange {
			return guestChange{vm: plan.vm, text: plan.args.Path}
		},
	})
}

func resolveFileMove(_ context.Context, c *Call, args *api.FileMoveArgs) (vmPlan[api.FileMoveArgs], error) {
	plan, err := planInGuest(c, args, &args.Name)
	plan.Imply(api.FileDelete)
	user := args.FileUserArg
	op.AddCall(&plan.Needs, api.FileWrite, api.FileWriteArgs{Path: args.Path, FileUserArg: user})
	op.AddCall(&plan.Needs, api.FileDelete, api.FileDeleteArgs{Path: args.From, Recursive: true, FileUserArg: user})
	return plan, err
}

func runFileMove(ctx context.Context, c *Call, plan vmPlan[api.FileMoveArgs]) (api.FileMoveResult, error) {
	request := wire.MoveFile{From: plan.args.From, To: plan.args.Path, User: plan.args.User}
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.FileMoveResult, error) {
		info, err := guest.MoveFile(ctx, request)
		return api.FileMoveResult{FileDetails: detailsOf(info)}, err
	})
}
