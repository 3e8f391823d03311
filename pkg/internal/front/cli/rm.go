package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func describeRemoved(r api.RemovedVM) string {
	content := vm.FormatBytes(r.Bytes)
	if len(r.Snapshots) > 0 {
		content += ", " + plural(len(r.Snapshots), "snapshot")
	}
	return fmt.Sprintf("%s (%s)", r.Name, content)
}

func (a *app) removeCommand() *cobra.Command {
	in := api.DeleteArgs{Confirm: true}
	cmd := &cobra.Command{
		Use:               "rm NAME…",
		Aliases:           []string{"delete"},
		Short:             "Move VMs to the trash",
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeVMs(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd, args, func(name string) error {
				in.Name = name
				return invokeAndPrint(cmd, a, api.VMDelete, in, func(r api.DeleteResult) {
					fate := " for good"
					if !r.RecoverableUntil.IsZero() {
						fate = fmt.Sprintf("; `mirage recover %s` undoes that until %s",
							r.Name, r.RecoverableUntil.Local().Format("Jan 2 15:04"))
					}
					fmt.Println(deleteVerb.tense(r.DryRun), describeRemoved(r.RemovedVM)+fate)
				})
			})
		},
	}
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "stop a running VM first")
	cmd.Flags().BoolVar(&in.Purge, "purge", false, "delete for good, with no stay in the trash")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}
