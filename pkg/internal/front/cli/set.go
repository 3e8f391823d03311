package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) setCommand() *cobra.Command {
	var in api.ConfigureArgs
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a VM's size, network, mounts, lifetime or name",
		Long: `Change a VM. Network rules, mounts, lifetime and name change at once; hardware
changes at the next boot. A repeatable flag replaces the whole list, and an empty
value clears it; only --mount, --volume and --hide add to what is there.`,
		Example: `  mirage set dev --cpus 8 --memory 16G --disk-size 200G
  mirage set dev --net allowlist --allow pypi.org --allow '*.pythonhosted.org'`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			return invokeAndPrint(cmd, a, api.VMConfigure, in, func(r api.ConfigureResult) {
				a.notify(r.Notices...)
				fmt.Println("Changed", r.Name)
				if len(r.Pending) > 0 {
					fmt.Printf("At the next boot (`mirage restart %s`): %s\n",
						r.Name, strings.Join(r.Pending, ", "))
				}
			})
		},
	}
	cmd.Flags().StringVar(&in.NewName, "name", "", "rename it")
	cmd.Flags().StringArrayVar(&in.Unmount, "unmount", nil,
		"drop the mount, volume or local folder at this guest `PATH` (repeatable)")
	cmd.Flags().BoolVar(&in.Eject, "eject", false, "take the ISO out of its drive")
	machineFlags(cmd, &in.MachineArgs)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	checkpointsFlag(cmd, &in.CheckpointsArg)
	optionalBool(cmd.Flags(), &in.Autostart, "autostart",
		"have mirage autostart start it; undo with --autostart=false")
	return cmd
}
