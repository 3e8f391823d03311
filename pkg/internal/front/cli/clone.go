package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) cloneCommand() *cobra.Command {
	var in api.CloneArgs
	cmd := &cobra.Command{
		Use:   "clone SOURCE NAME",
		Short: "Copy a VM or a snapshot; fork it if it is running",
		Long: `Copy a VM or VM@SNAPSHOT, in a moment whatever its size. The copy is independent
of its source. If the source is running, the copy has its processes too, and is
suspended until it is started or used.`,
		Example: `  mirage clone base dev
  mirage clone dev try --count 4 --start
  mirage rm --force dev --replace-with try-2    # keep the best under the old name`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Source, in.Name = args[0], args[1]
			return invokeAndPrint(cmd, a, api.VMClone, in, func(r api.CloneResult) {
				a.notify(r.Notices...)
				for _, v := range r.VMs {
					a.printChanged(api.VMResult{VMSummary: v})
				}
			})
		},
	}
	cmd.Flags().BoolVar(&in.Start, "start", false, "start the copies")
	cmd.Flags().IntVar(&in.Count, "count", 0, "make `N` copies, called NAME-1 to NAME-N")
	defaultsFlags(cmd, &in.DefaultsArgs)
	machineFlags(cmd, &in.MachineArgs)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	return cmd
}
