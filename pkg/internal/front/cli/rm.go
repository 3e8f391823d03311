package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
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
	var all bool
	cmd := &cobra.Command{
		Use:     "rm NAME…",
		Aliases: []string{"delete"},
		Short:   "Move VMs to the trash",
		Long: `Move VMs to the trash. A NAME may be a glob, in quotes. With --replace-with, a fork
takes over the name, the forwards and the lifetime of the VM that goes.`,
		Example: `  mirage rm --force dev --replace-with try-3
  mirage rm --force 'try-*'
  mirage rm --all --dry-run`,
		ValidArgsFunction: a.completeVMs(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case all == (len(args) > 0):
				return usageError(cmd, "give either names or --all")
			case cmd.Flags().Changed("replace-with") && (in.ReplaceWith == "" || len(args) != 1):
				return usageError(cmd, "--replace-with takes the name of a VM, which replaces one other")
			case all:
				return a.removeAll(cmd, in)
			}
			return a.each(cmd, args, func(name string) error { return a.remove(cmd, in, name) })
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "delete every VM")
	cmd.Flags().StringVar(&in.ReplaceWith, "replace-with", "", "let this `VM` take its place")
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "stop a running VM first")
	cmd.Flags().BoolVar(&in.Purge, "purge", false, "delete for good, with no stay in the trash")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}

// removeAll, unlike the glob *, takes a home without VMs for a success.
func (a *app) removeAll(cmd *cobra.Command, in api.DeleteArgs) error {
	in.Match = "*"
	result, err := invoke(cmd, a, api.VMDelete, in)
	// In a fleet, the same code can say that there is no such host.
	if errdefs.Is(err, api.CodeNotFound) && a.host == "" {
		none := api.DeleteResult{DryRun: in.DryRun}
		return printResult(a, none, func(api.DeleteResult) { a.remark("There is no VM to delete.") })
	}
	if err != nil {
		return err
	}
	return a.reportDeletion(result)
}

// remove deletes what one name or glob means.
func (a *app) remove(cmd *cobra.Command, in api.DeleteArgs, name string) error {
	if strings.ContainsAny(name, "*?[") {
		in.Match = name
	} else {
		in.Name = name
	}
	result, err := invoke(cmd, a, api.VMDelete, in)
	if err != nil {
		return err
	}
	return a.reportDeletion(result)
}

// reportDeletion prints what has gone, and what has not.
func (a *app) reportDeletion(result api.DeleteResult) error {
	if err := printResult(a, result, a.printDeletion); err != nil {
		return err
	}
	for _, failed := range result.Failed {
		a.notify(failed.Name + " stays: " + failed.Error)
	}
	if len(result.Failed) > 0 {
		return exitStatus(exitFailure)
	}
	return nil
}

func (a *app) printDeletion(r api.DeleteResult) {
	if len(r.VMs) == 0 {
		r.VMs = []api.RemovedVM{r.RemovedVM}
	}
	for _, removed := range r.VMs {
		recovery := removed.Name
		if r.Replacement != nil {
			recovery = removed.ID + " --name NEW" // its old name is taken
		}
		fate := " for good"
		if !r.RecoverableUntil.IsZero() {
			fate = fmt.Sprintf("; `mirage recover %s` undoes that until %s",
				recovery, r.RecoverableUntil.Local().Format("Jan 2 15:04"))
		}
		fmt.Println(deleteVerb.tense(r.DryRun), describeRemoved(removed)+fate)
	}
	switch {
	case r.Replacement == nil:
	case r.DryRun:
		fmt.Println(r.Replacement.Name, "would take its place")
	default:
		fmt.Printf("Its replacement is now called %s, and is %s\n", r.Replacement.Name, r.Replacement.State)
	}
	a.notify(r.Notices...)
}
