package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) restartCommand() *cobra.Command {
	var in api.RestartArgs
	cmd := powerCommand(a, "restart", "Shut a VM down and boot it again",
		api.VMRestart, &in, &in.Name)
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "cut the power rather than shut down")
	return cmd
}
