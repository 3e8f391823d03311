package cli

import (
	"context"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/front/frontlog"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// startLog gives this process the front's log, under the name of its command.
func startLog(cmd *cobra.Command) {
	frontlog.Start(cmd.CommandPath(), func() (string, error) {
		home, err := store.Open() // refuses another user's home
		return home.FrontLog(), err
	})
}

// withStartAndEndLogged is for a server's command, whose errors nobody is there to read.
func withStartAndEndLogged(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		zap.L().Info("started", zap.String("version", programs.Version()))
		err := panics.Catch(func() error { return run(cmd, args) })
		if err != nil {
			zap.L().Error("failed", zap.Error(err))
			return err
		}
		zap.L().Info("ended", zap.NamedError("signal", context.Cause(cmd.Context())))
		return nil
	}
	return cmd
}
