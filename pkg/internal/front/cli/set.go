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
		Short: "Change a VM's size, network, mounts, defaults, services or name",
		Long: `Change a VM. Hardware changes at the next boot, and all else at once.

--allow, --secret and --writable replace the whole list, and an empty value
clears it. The other repeatable flags add to what is there; --unmount and the
--unset flags take away.`,
		Example: `  mirage set dev --cpus 8 --memory 16G --disk-size 200G
  mirage set dev --net allowlist --allow pypi.org --allow '*.pythonhosted.org'
  mirage set dev -e DEBUG=1 -w /src --service web='npm start'
  mirage set dev --unset-env DEBUG --unset-service web`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			// As for the other settings, an empty value clears.
			in.UnsetUser = in.UnsetUser || cmd.Flags().Changed("user") && in.User == ""
			in.UnsetCwd = in.UnsetCwd || cmd.Flags().Changed("workdir") && in.Cwd == ""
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
	defaultsFlags(cmd, &in.DefaultsArgs)
	unsetFlags(cmd, &in.UnsetArgs)
	machineFlags(cmd, &in.MachineArgs)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	checkpointsFlag(cmd, &in.CheckpointsArg)
	optionalBool(cmd.Flags(), &in.Autostart, "autostart",
		"have mirage autostart start it; undo with --autostart=false")
	return cmd
}
