package ops

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// Matrix is vm_matrix.
var Matrix = &def[MatrixArgs, MatrixResult]{
	Info: op.Info{
		Name: "vm_matrix", Title: "Run a command in several images", Toolset: op.Manage, Effect: op.Change, Overwrites: true, OpenWorld: true,
		Description: "Run one command in a fresh VM of each of several images at once, as a test matrix. Each is a call of vm_run, with the same " +
			"permissions and clean-up. One that fails does not stop the others. Returns a row for each image, in order, with its exit code and " +
			"output, or the error that kept it from running. For one image, use vm_run.",
	},
	Resolve: func(_ context.Context, _ *call, in *MatrixArgs) (op.Needs, error) {
		if in.Background {
			return op.Needs{}, errdefs.New(api.CodeInvalidArgument, "a matrix cannot take input in the background").WithHint("Leave background out. A slow call becomes a job by itself.")
		}
		return op.Needs{}, in.check()
	},
	Run: matrix,
}

// MatrixArgs are the arguments of vm_matrix.
type MatrixArgs struct {
	Images []string `json:"images" desc:"The sources to run it in, each as the image of vm_run." min:"1" max:"32"`
	CommandArgs
	MachineArgs
	CopyIn   []string `json:"copy_in,omitempty" desc:"HOST:GUEST paths to copy into each VM first, such as .:/src." max:"256"`
	Parallel int      `json:"parallel,omitempty" desc:"Most VMs at a time. Default 8." min:"1" max:"32" default:"8"`
}

// MatrixResult is the result of vm_matrix.
type MatrixResult struct {
	Runs []MatrixRow `json:"runs" desc:"One row for each image."`
	OK   bool        `json:"ok" desc:"Whether every command exited with 0."`
}

// MatrixRow is how the command went in one image.
type MatrixRow struct {
	Image  string     `json:"image" desc:"The source."`
	Result *RunResult `json:"result,omitempty" desc:"What vm_run returned."`
	Error  string     `json:"error,omitempty" desc:"Why it could not run: the code, the cause and what to do."`
}

func matrix(ctx context.Context, c *call, in MatrixArgs) (MatrixResult, error) {
	in.describe(job.Current(ctx), "")
	rows := make([]MatrixRow, len(in.Images))
	var runs errgroup.Group
	runs.SetLimit(in.Parallel)
	for i, image := range in.Images {
		runs.Go(func() (err error) {
			defer panics.Recover(&err)
			args := RunArgs{Image: image, CommandArgs: in.CommandArgs, MachineArgs: in.MachineArgs}
			args.CopyIn = in.CopyIn
			result, err := Run.Invoke(ctx, job.Current(ctx).Caller(), op.Request{Client: c.Client}, args)
			if rows[i] = (MatrixRow{Image: image, Result: &result}); err != nil {
				rows[i] = MatrixRow{Image: image, Error: describeError(errdefs.From(err))}
			}
			return nil
		})
	}
	if err := runs.Wait(); err != nil {
		return MatrixResult{}, err
	}
	failed := slices.ContainsFunc(rows, func(row MatrixRow) bool { return row.Result == nil || row.Result.ExitCode != 0 })
	return MatrixResult{rows, !failed}, ctx.Err()
}

func describeError(e *api.Error) string {
	return fmt.Sprintf("%s: %s. %s", e.Code, e.Message, e.Hint)
}
