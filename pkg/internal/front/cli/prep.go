package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) prepCommand() *cobra.Command {
	var in api.PrepArgs
	cmd := powerCommand(a, "prep", "Install the agent on a stopped VM's disk, so that it can run commands",
		api.VMPrep, &in, &in.Name)
	cmd.Flags().BoolVar(&in.SSH, "ssh", false, "turn a macOS guest's Remote Login on")
	return cmd
}
