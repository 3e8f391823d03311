package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) suspendCommand() *cobra.Command {
	var in api.SuspendArgs
	return powerCommand(a, "suspend", "Save a VM's memory to disk, and free it",
		api.VMSuspend, &in, &in.Name)
}
