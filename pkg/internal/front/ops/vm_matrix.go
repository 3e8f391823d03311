package ops

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

func init() {
	register(api.VMMatrix, &definition[api.MatrixArgs, plainPlan[api.MatrixArgs], api.MatrixResult]{
		facts: op.Facts{
			Title: "Run a command in several images",
			Description: "Run one command in a fresh VM of each of several images at once, as a test " +
				"matrix. Each is a call of vm_run, with the same permissions and clean-up. One that " +
				"fails does not stop the others. Returns a row for each image, in order, with its exit " +
				"code and output, or the error that kept it from running. For one image, use vm_run.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMRun),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToFront,
			Overwrites: true,
			OpenWorld:  true,
			Unlisted:   []string{"eof", "rows", "columns", "sh_fallback"},
		},
		resolve: resolveMatrix,
		run:     runMatrix,
	})
}

// resolveMatrix looks nothing up, since each run passes the gate as a call of its own.
func resolveMatrix(
	_ context.Context, _ *Call, args *api.MatrixArgs,
) (plainPlan[api.MatrixArgs], error) {
	plan := plainPlan[api.MatrixArgs]{args: *args}
	if args.Background {
		return plan, errdefs.New(api.CodeInvalidArgument, "a matrix cannot take input in the background").
			WithHint("Leave background out. A slow call becomes a job by itself.")
	}
	return plan, checkCommand(args.CommandArgs)
}

func runMatrix(ctx context.Context, c *Call, plan plainPlan[api.MatrixArgs]) (api.MatrixResult, error) {
	args := plan.args
	describeCommand(c.Job, "", args.CommandArgs)
	rows := make([]api.MatrixRow, len(args.Images))
	var runs errgroup.Group
	runs.SetLimit(args.Parallel)
	for i, image := range args.Images {
		runs.Go(func() (err error) {
			defer panics.Recover(&err)
			rows[i] = runRow(ctx, c, image, args)
			return nil
		})
	}
	if err := runs.Wait(); err != nil {
		return api.MatrixResult{}, err
	}
	failed := slices.ContainsFunc(rows, func(row api.MatrixRow) bool {
		return row.Result == nil || row.Result.ExitCode != 0
	})
	return api.MatrixResult{Runs: rows, OK: !failed}, ctx.Err()
}

func runRow(ctx context.Context, c *Call, image string, matrix api.MatrixArgs) api.MatrixRow {
	result, err := op.Invoke(ctx, c.Engine, op.Request{Client: c.Client}, api.VMRun, api.RunArgs{
		Image:        image,
		CommandArgs:  matrix.CommandArgs,
		MachineArgs:  matrix.MachineArgs,
		WorkspaceArg: matrix.WorkspaceArg,
		RunCopyArgs:  api.RunCopyArgs{CopyIn: matrix.CopyIn},
	})
	if err != nil {
		return api.MatrixRow{Image: image, Error: describeError(errdefs.From(err))}
	}
	return api.MatrixRow{Image: image, Result: &result}
}
