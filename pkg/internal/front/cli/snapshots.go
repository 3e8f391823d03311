package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) snapshotsCommand() *cobra.Command {
	list := a.snapshotVerb("ls NAME", "List a VM's snapshots", 1, 1, a.listSnapshots)
	rename := a.snapshotVerb("rename NAME SNAPSHOT NEW",
		"Rename a snapshot, or keep a checkpoint for good", 3, 3, a.renameSnapshot)
	cmd := parent("snapshots [NAME]", "List, rename and delete snapshots",
		list, rename, a.snapshotsRemoveCommand())
	cmd.Args = takes(0, 1)
	cmd.ValidArgsFunction = list.ValidArgsFunction
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		return list.RunE(cmd, args)
	}
	return cmd
}

func (a *app) listSnapshots(cmd *cobra.Command, words []string) error {
	in := api.SnapshotListArgs{Name: words[0], Paging: api.Everything()}
	return invokeAndPrint(cmd, a, api.SnapshotList, in, func(r api.SnapshotListResult) {
		labelHeading := ""
		if slices.ContainsFunc(r.Snapshots, func(s api.SnapshotSummary) bool { return s.Label != "" }) {
			labelHeading = "BEFORE"
		}
		t := newTable("SNAPSHOT", "HOLDS", "TAKEN", "OWN SPACE", labelHeading)
		for _, s := range r.Snapshots {
			holds := cmp.Or(s.Error, snapshotContent(s.Memory))
			t.row(s.Snapshot, holds, relative(s.Created), vm.FormatBytes(s.Bytes), shorten(s.Label, labelWidth))
		}
		t.flush()
	})
}

func (a *app) renameSnapshot(cmd *cobra.Command, words []string) error {
	in := api.SnapshotRenameArgs{Name: words[0], Snapshot: words[1], NewName: words[2]}
	return invokeAndPrint(cmd, a, api.SnapshotRename, in, func(r api.SnapshotResult) {
		fmt.Printf("Renamed it to %s@%s\n", r.Name, r.Snapshot)
	})
}

func (a *app) snapshotsRemoveCommand() *cobra.Command {
	var in api.SnapshotDeleteArgs
	remove := func(cmd *cobra.Command, words []string) error {
		return a.each(cmd, words[1:], func(snapshot string) error {
			in.Name, in.Snapshot = words[0], snapshot
			return invokeAndPrint(cmd, a, api.SnapshotDelete, in, printDeletedSnapshot)
		})
	}
	cmd := a.snapshotVerb("rm NAME SNAPSHOT…", "Move snapshots to the trash", 2, -1, remove)
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	purgeFlag(cmd, &in.PurgeArg, "them")
	return cmd
}

func printDeletedSnapshot(r api.SnapshotResult) {
	undo := ""
	if r.TrashID != "" {
		undo = "; `mirage recover " + r.TrashID + "` undoes that"
	}
	fmt.Printf("%s %s@%s (%s)%s\n",
		deleteVerb.tense(r.DryRun), r.Name, r.Snapshot, vm.FormatBytes(r.Bytes), undo)
}
