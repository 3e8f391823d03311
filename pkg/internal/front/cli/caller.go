package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/relay"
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
	local, err := ops.ForCommand(fleet.Router(home))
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
	return a.directed(home, &relay.Worker{})
}

// directed applies --on.
func (a *app) directed(home store.Home, caller op.Caller) (op.Caller, error) {
	if a.host != "" && !fleet.Configured(home) {
		return nil, errdefs.New(api.CodeInvalidArgument, "--on needs a fleet, and none is configured").WithHint("Set NOMAD_ADDR, and see `mirage fleet --help`.")
	}
	return onHost{caller, a.host}, nil
}

type onHost struct {
	op.Caller
	host string
}

func (o onHost) Call(ctx context.Context, req op.Request) (op.Result, error) {
	req.Host = o.host
	return o.Caller.Call(ctx, req)
}

// tools describes the operations as an MCP server offers them.
func tools(home store.Home) []op.Description {
	if fleet.Configured(home) {
		return fleet.WithHostArgument(ops.Operations())
	}
	return ops.Operations()
}

func workerCommand() *cobra.Command {
	return &cobra.Command{
		Use: relay.WorkerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Its front may go at any time, and its jobs must not notice.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			home, err := store.Locate()
			if err != nil {
				return err
			}
			local, err := ops.ForServer(fleet.Router(home))
			if err != nil {
				return err
			}
			defer local.Close()
			return relay.Serve(cmd.Context(), relay.Pipes{Reader: os.Stdin, WriteCloser: os.Stdout}, local)
		},
	}
}
