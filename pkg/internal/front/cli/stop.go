package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) stopCommand() *cobra.Command {
	var in api.StopArgs
	cmd := powerCommand(a, "stop", "Shut a VM down, and keep its disk", api.VMStop, &in, &in.Name)
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "cut the power at once")
	all := cmd.Flags().Bool("all", false, "stop every VM that is running or paused")
	checkNames := cmd.Args
	stop := cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return takes(0, 0)(cmd, args)
		}
		return checkNames(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if !*all {
			return stop(cmd, names)
		}
		live, err := a.liveVMs(cmd)
		if err != nil {
			return err
		}
		return stop(cmd, live)
	}
	return cmd
}

func (a *app) liveVMs(cmd *cobra.Command) (names []string, _ error) {
	listed, err := invoke(cmd, a, api.VMList, api.ListArgs{Paging: api.Everything()})
	for _, v := range listed.VMs {
		if v.State.Live() {
			names = append(names, v.Name)
		}
	}
	return names, err
}
