package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) pauseCommand() *cobra.Command {
	var in api.PauseArgs
	return powerCommand(a, "pause", "Halt a VM's processors, and keep it in memory",
		api.VMPause, &in, &in.Name)
}
