package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) printChanged(v api.VMResult) {
	a.notify(v.Notices...)
	fmt.Printf("%s is %s%s\n", v.Name, v.State, pick(v.Host != "", " on "+v.Host, ""))
}

func (a *app) createCommand() *cobra.Command {
	var in api.CreateArgs
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a VM that lasts until it is deleted",
		Example: `  mirage create dev --image debian:13 --start
  mirage create web --system ubuntu-24.04 --cloud-init web.yaml --start
  mirage create base --ipsw latest --headless
  mirage create box --memory 2G --net none --ttl 2h --start`,
		Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if in.Name = args[0]; in.IPSW != "" || in.System != "" {
				return a.createAsJob(cmd, in)
			}
			return show(cmd, a, api.VMCreate, in, a.printChanged)
		},
	}
	cmd.Flags().StringVar(&in.Image, "image", "", "local image or OCI `reference` (default: a small busybox system)")
	mediumFlags(cmd, &in.MediumArgs)
	cmd.Flags().BoolVar(&in.Start, "start", false, "start it too")
	cmd.Flags().StringVar(&in.Init, "init", "", "boot this `program` of the image as PID 1, such as /sbin/init for systemd")
	machineFlags(cmd, &in.MachineArgs)
	archFlag(cmd, &in.ArchArg)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	return cmd
}

func (a *app) cloneCommand() *cobra.Command {
	var in api.CloneArgs
	cmd := &cobra.Command{
		Use:   "clone SOURCE NAME",
		Short: "Copy a VM or a snapshot; fork it if it is running",
		Long: `Copy a VM or VM@SNAPSHOT, in a moment whatever its size. The copy is independent
of its source. If the source is running, the copy has its processes too, and is
suspended until it is started or used.`,
		Example: `  mirage clone base dev
  mirage clone dev try --count 4 --start`,
		Args: takes(2, 2), ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Source, in.Name = args[0], args[1]
			return show(cmd, a, api.VMClone, in, func(r api.CloneResult) {
				a.notify(r.Notices...)
				for _, v := range r.VMs {
					a.printChanged(api.VMResult{VMSummary: v})
				}
			})
		},
	}
	cmd.Flags().BoolVar(&in.Start, "start", false, "start the copies")
	cmd.Flags().IntVar(&in.Count, "count", 0, "make `N` copies, called NAME-1 to NAME-N")
	machineFlags(cmd, &in.MachineArgs)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	return cmd
}

func (a *app) setCommand() *cobra.Command {
	var in api.ConfigureArgs
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a VM's size, network, mounts, lifetime or name",
		Long: `Change a VM. Network rules, mounts, lifetime and name change at once; hardware
changes at the next boot. A repeatable flag replaces the whole list, and an empty
value clears it; only --mount and --hide add to what is there.`,
		Example: `  mirage set dev --cpus 8 --memory 16G --disk-size 200G
  mirage set dev --net allowlist --allow pypi.org --allow '*.pythonhosted.org'`,
		Args: takes(1, 1), ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			return show(cmd, a, api.VMConfigure, in, func(r api.ConfigureResult) {
				a.notify(r.Notices...)
				fmt.Println("Changed", r.Name)
				if len(r.Pending) > 0 {
					fmt.Printf("At the next boot (`mirage restart %s`): %s\n", r.Name, strings.Join(r.Pending, ", "))
				}
			})
		},
	}
	cmd.Flags().StringVar(&in.NewName, "name", "", "rename it")
	cmd.Flags().StringArrayVar(&in.Unmount, "unmount", nil, "drop the mount at this guest `PATH` (repeatable)")
	cmd.Flags().BoolVar(&in.Eject, "eject", false, "take the ISO out of its drive")
	machineFlags(cmd, &in.MachineArgs)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	optionalBool(cmd.Flags(), &in.Autostart, "autostart", "have mirage autostart start it; undo with --autostart=false")
	return cmd
}
