package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) syncCommand() *cobra.Command {
	var in api.SyncArgs
	cmd := &cobra.Command{
		Use:   "sync NAME",
		Short: "Merge your folder's later changes into a VM's workspace",
		Long: `Merge your folder's later changes into a VM's workspace, with your new commits.

The guest's own edits are kept. If both sides changed the same lines, nothing is
changed, and each such file is named.`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			return invokeAndPrint(cmd, a, api.VMSync, in, func(r api.MergeResult) {
				a.remarkOnCheckpoint(in.Name, r.Undoable)
				a.printMerge(r, verb{"Sent to", "Would send to"})
			})
		},
	}
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would change")
	cmd.Flags().BoolVar(&in.Force, "force", false, "settle conflicts for the host")
	return cmd
}
