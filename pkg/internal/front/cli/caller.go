package cli

import (
	"context"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/front/hint"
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
	if a.outlivesCall && fleet.Configured(home) {
		return a.detachedCaller()
	}
	local, err := engine.New(engine.Options{UsesFleet: true})
	if err != nil {
		return nil, err
	}
	return a.withCommandOptions(home, local)
}

// detachedCaller returns a caller whose jobs outlive this process.
func (a *app) detachedCaller() (op.Caller, error) {
	home, err := store.Locate()
	if err != nil {
		return nil, err
	}
	return a.withCommandOptions(home, &worker.Worker{})
}

// withCommandOptions adds to each call the host of --on, and whether an earlier call of this
// command has cleared the garbage. It renders the hints in a person's results. The MCP server,
// whose calls also pass here, renders its own.
func (a *app) withCommandOptions(home store.Home, caller op.Caller) (op.Caller, error) {
	if a.host != "" && !fleet.Configured(home) {
		return nil, errdefs.New(api.CodeInvalidArgument, "--on needs a fleet, and none is configured").
			WithHint("Set NOMAD_ADDR, and see `mirage fleet --help`.")
	}
	return op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		req.Host = a.host
		req.AlreadySwept = req.AlreadySwept || a.swept
		result, err := caller.Call(ctx, req)
		if req.Client.IsPerson() {
			result.Value = hint.Person().Result(result.Value)
		}
		return result, err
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

// newRequest returns a call by the person at this terminal.
func newRequest() op.Request {
	dir, _ := os.Getwd() // without one, relative paths are refused
	name := fmt.Sprintf("uid %d", os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	return op.Request{Client: op.Client{Name: name, Dir: dir}}
}
