package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func describeRemoved(r api.RemovedVM) string {
	return fmt.Sprintf("%s (%s%s)", r.Name, vm.FormatBytes(r.Bytes), pick(len(r.Snapshots) > 0, ", "+plural(len(r.Snapshots), "snapshot"), ""))
}

func (a *app) removeCommand() *cobra.Command {
	in := api.DeleteArgs{Confirm: true}
	cmd := &cobra.Command{
		Use: "rm NAME…", Aliases: []string{"delete"}, Short: "Move VMs to the trash", Args: takes(1, -1), ValidArgsFunction: a.completeVMs(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd, args, func(name string) error {
				in.Name = name
				return show(cmd, a, api.VMDelete, in, func(r api.DeleteResult) {
					fate := " for good"
					if !r.RecoverableUntil.IsZero() {
						fate = fmt.Sprintf("; `mirage recover %s` undoes that until %s", r.Name, r.RecoverableUntil.Local().Format("Jan 2 15:04"))
					}
					fmt.Println(pick(r.DryRun, "Would delete", "Deleted"), describeRemoved(r.RemovedVM)+fate)
				})
			})
		},
	}
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "stop a running VM first")
	cmd.Flags().BoolVar(&in.Purge, "purge", false, "delete for good, with no stay in the trash")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}

func (a *app) recoverCommand() *cobra.Command {
	var in api.RecoverArgs
	cmd := &cobra.Command{
		Use: "recover NAME|ID", Short: "Bring a VM, a snapshot or replaced host files back from the trash", Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			return show(cmd, a, api.VMRecover, in, a.printRecovered)
		},
	}
	cmd.Flags().StringVar(&in.NewName, "name", "", "give it another name")
	return cmd
}

func (a *app) printRecovered(r api.RecoverResult) {
	if r.Snapshot == "" && len(r.Files) == 0 {
		a.printChanged(r.VMResult)
		return
	}
	a.notify(r.Notices...)
	if r.Snapshot != "" {
		fmt.Printf("Recovered %s@%s\n", r.Name, r.Snapshot)
	}
	for _, path := range r.Files {
		fmt.Printf("Recovered %q\n", path)
	}
}

func (a *app) purgeCommand() *cobra.Command {
	in := api.PurgeArgs{Confirm: true}
	cmd := &cobra.Command{
		Use: "purge [NAME|ID]", Short: "Empty the trash, or remove one thing from it", Args: takes(0, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = argument(args, 0)
			// A script's unset variable must not empty the whole trash.
			if len(args) == 1 && in.Name == "" {
				return usageError(cmd, "the name is empty")
			}
			return show(cmd, a, api.VMPurge, in, func(r api.PurgeResult) {
				for _, v := range r.VMs {
					fmt.Println(pick(r.DryRun, "Would purge", "Purged"), describeRemoved(v))
				}
				for _, item := range r.Items {
					fmt.Printf("%s the %s %q (%s)\n", pick(r.DryRun, "Would purge", "Purged"), item.Kind, item.Name, vm.FormatBytes(item.Bytes))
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
