package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) purgeCommand() *cobra.Command {
	in := api.PurgeArgs{Confirm: true}
	cmd := &cobra.Command{
		Use:               "purge [NAME|ID]",
		Short:             "Empty the trash, or remove one thing from it",
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = argument(args, 0)
			// A script's unset variable must not empty the whole trash.
			if len(args) == 1 && in.Name == "" {
				return usageError(cmd, "the name is empty")
			}
			return invokeAndPrint(cmd, a, api.VMPurge, in, func(r api.PurgeResult) {
				purged := verb{"Purged", "Would purge"}.tense(r.DryRun)
				for _, v := range r.VMs {
					fmt.Println(purged, describeRemoved(v))
				}
				for _, item := range r.Items {
					fmt.Printf("%s the %s %q (%s)\n",
						purged, item.Kind, item.Name, vm.FormatBytes(item.Bytes))
				}
				if len(r.VMs)+len(r.Items) == 0 {
					fmt.Println("The trash is empty")
				}
			})
		},
	}
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be purged")
	return cmd
}
