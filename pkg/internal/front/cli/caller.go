package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/worker"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// caller returns what runs this command's operations.
func (a *app) caller() (op.Caller, error) {
	home, err := store.Locate()
	if err != nil {
		return nil, err
	}
	if a.lasting && fleet.Configured(home) {
		return a.detachedCaller()
	}
	local, err := engine.New(engine.Options{UsesFleet: true})
	if err != nil {
		return nil, err
	}
	return a.directed(home, local)
}

// detachedCaller returns a caller whose jobs outlive this process.
func (a *app) detachedCaller() (op.Caller, error) {
	home, err := store.Locate()
	if err != nil {
		return nil, err
	}
	return a.directed(home, &worker.Worker{})
}

// directed adds to each call what this command knows: the host of --on, and whether it has
// swept already.
func (a *app) directed(home store.Home, caller op.Caller) (op.Caller, error) {
	if a.host != "" && !fleet.Configured(home) {
		return nil, errdefs.New(api.CodeInvalidArgument, "--on needs a fleet, and none is configured").WithHint("Set NOMAD_ADDR, and see `mirage fleet --help`.")
	}
	return op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		req.Host = a.host
		req.AlreadySwept = a.swept
		return caller.Call(ctx, req)
	}), nil
}

func workerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    worker.Command,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(cmd *cobra.Command, _ []string) error { return worker.Serve(cmd.Context()) },
	}
}
