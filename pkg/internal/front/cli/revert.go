package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) revertCommand() *cobra.Command {
	var in api.RevertArgs
	revert := func(cmd *cobra.Command, words []string) error {
		in.Name, in.Snapshot = words[0], argument(words, 1)
		return invokeAndPrint(cmd, a, api.VMRevert, in, func(r api.RevertResult) {
			a.printReverted(r, in.Undo)
		})
	}
	cmd := a.snapshotVerb("revert NAME [SNAPSHOT]",
		"Put a VM back to a snapshot, by default its latest", 1, 2, revert)
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false,
		"only say which snapshot would be used, its age, and which jobs would end")
	cmd.Flags().BoolVar(&in.Undo, "undo", false, "bring back the state that the last revert replaced")
	cmd.Flags().BoolVar(&in.Force, "force", false, "also revert a volume that another VM or a run has had since")
	purgeFlag(cmd, &in.PurgeArg, "the present state")
	return cmd
}

func (a *app) printReverted(r api.RevertResult, undo bool) {
	a.notify(r.Notices...)
	target := r.Snapshot
	if undo {
		target = "the last state that a revert put in the trash"
	}
	reverted := verb{"Reverted", "Would revert"}.tense(r.DryRun)
	fmt.Printf("%s %s to %s; it is %s\n", reverted, r.Name, target, r.State)
	if r.DryRun {
		taken := time.Now().Add(-time.Duration(r.AgeS) * time.Second)
		fmt.Printf("That state is from %s\n", relative(taken))
	}
	if len(r.JobsEnded) > 0 {
		fmt.Println(verb{"Ended", "Would end"}.tense(r.DryRun), strings.Join(r.JobsEnded, " "))
	}
	if len(r.JobsRestored) > 0 {
		restored := verb{"Brought back", "Would bring back"}.tense(r.DryRun)
		fmt.Println(restored, strings.Join(r.JobsRestored, " "))
	}
}
