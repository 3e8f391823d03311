package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) createCommand() *cobra.Command {
	var in api.CreateArgs
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a VM that lasts until it is deleted",
		Example: `  mirage create task --image golang --workspace . --start
  mirage create dev --image debian:13 --start
  mirage create web --system ubuntu-24.04 --cloud-init web.yaml --start
  mirage create base --ipsw latest --headless
  mirage create box --memory 2G --net none --ttl 2h --start`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			if in.IPSW != "" || in.System != "" {
				return a.createAsJob(cmd, in)
			}
			return invokeAndPrint(cmd, a, api.VMCreate, in, a.printChanged)
		},
	}
	cmd.Flags().StringVar(&in.Image, "image", "",
		"local image or OCI `reference` (default: a small busybox system)")
	workspaceFlag(cmd, &in.WorkspaceArg)
	cmd.Flags().StringArrayVar(&in.Exclude, "exclude", nil,
		"leave what matches this `GLOB` out of the workspace (repeatable)")
	mediumFlags(cmd, &in.MediumArgs)
	cmd.Flags().BoolVar(&in.Start, "start", false, "start it too")
	cmd.Flags().StringVar(&in.Init, "init", "",
		"boot this `program` of the image as PID 1, such as /sbin/init for systemd")
	defaultsFlags(cmd, &in.DefaultsArgs)
	machineFlags(cmd, &in.MachineArgs)
	archFlag(cmd, &in.ArchArg)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	checkpointsFlag(cmd, &in.CheckpointsArg)
	return cmd
}
