package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) startCommand() *cobra.Command {
	var in api.StartArgs
	cmd := powerCommand(a, "start", "Start a VM, and wait until it can run commands",
		api.VMStart, &in, &in.Name)
	cmd.Flags().BoolVar(&in.Restore, "restore", false,
		"start from the latest snapshot with memory; its present state goes to the trash")
	purgeFlag(cmd, &in.PurgeArg, "the state that --restore replaces")
	cmd.Flags().BoolVar(&in.GUI, "gui", false, "show its screen")
	slotFlag(cmd, &in.SlotArg)
	return cmd
}
