package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// snapshotWords lets NAME@SNAPSHOT stand for NAME SNAPSHOT.
func snapshotWords(args []string) []string {
	if name, snapshot, ok := strings.Cut(argument(args, 0), "@"); ok {
		return append([]string{name, snapshot}, args[1:]...)
	}
	return args
}

// snapshotVerb returns a command whose arguments begin with a VM and a snapshot.
func (a *app) snapshotVerb(use, short string, least, most int, run func(cmd *cobra.Command, words []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, ValidArgsFunction: a.completeVMs(1),
		Args: func(cmd *cobra.Command, args []string) error { return takes(least, most)(cmd, snapshotWords(args)) },
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd, snapshotWords(args)) },
	}
}

func (a *app) snapshotCommand() *cobra.Command {
	return a.snapshotVerb("snapshot NAME [SNAPSHOT]", "Keep a VM's disk, and its memory if it runs", 1, 2, func(cmd *cobra.Command, words []string) error {
		in := api.SnapshotArgs{Name: words[0], Snapshot: argument(words, 1)}
		err := show(cmd, a, api.VMSnapshot, in, func(r api.SnapshotResult) {
			a.notify(r.Notices...)
			fmt.Printf("Took %s@%s (%s)\n", r.Name, r.Snapshot, pick(r.Memory, "disk and memory", "disk"))
		})
		if errdefs.Is(err, api.CodeNotFound) && slices.Contains([]string{"ls", "list", "rm", "delete"}, in.Name) {
			return errdefs.From(err).WithHint("To list, rename or delete snapshots, see `mirage snapshots --help`.")
		}
		return err
	})
}

func (a *app) revertCommand() *cobra.Command {
	var in api.RevertArgs
	cmd := a.snapshotVerb("revert NAME [SNAPSHOT]", "Put a VM back to a snapshot, by default its latest", 1, 2, func(cmd *cobra.Command, words []string) error {
		in.Name, in.Snapshot = words[0], argument(words, 1)
		return show(cmd, a, api.VMRevert, in, func(r api.RevertResult) {
			a.notify(r.Notices...)
			target := pick(in.Undo, "the last state that a revert put in the trash", r.Snapshot)
			fmt.Printf("%s %s to %s; it is %s\n", pick(r.DryRun, "Would revert", "Reverted"), r.Name, target, r.State)
			if r.DryRun {
				fmt.Printf("That state is from %s\n", relative(time.Now().Add(-time.Duration(r.AgeS)*time.Second)))
			}
			if len(r.JobsEnded) > 0 {
				fmt.Printf("%s %s\n", pick(r.DryRun, "Would end", "Ended"), strings.Join(r.JobsEnded, " "))
			}
			if len(r.JobsRestored) > 0 {
				fmt.Printf("%s %s\n", pick(r.DryRun, "Would bring back", "Brought back"), strings.Join(r.JobsRestored, " "))
			}
		})
	})
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say which snapshot would be used, its age, and which jobs would end")
	cmd.Flags().BoolVar(&in.Undo, "undo", false, "bring back the state that the last revert replaced")
	purgeFlag(cmd, &in.PurgeArg, "the present state")
	return cmd
}

func (a *app) snapshotsCommand() *cobra.Command {
	list := a.snapshotVerb("ls NAME", "List a VM's snapshots", 1, 1, func(cmd *cobra.Command, words []string) error {
		return show(cmd, a, api.SnapshotList, api.SnapshotListArgs{Name: words[0], Paging: api.Everything()}, func(r api.SnapshotListResult) {
			t := newTable("SNAPSHOT", "HOLDS", "TAKEN", "OWN SPACE")
			for _, s := range r.Snapshots {
				t.row(s.Snapshot, cmp.Or(s.Error, pick(s.Memory, "disk and memory", "disk")), relative(s.Created), vm.FormatBytes(s.Bytes))
			}
			t.flush()
		})
	})
	rename := a.snapshotVerb("rename NAME SNAPSHOT NEW", "Rename a snapshot", 3, 3, func(cmd *cobra.Command, words []string) error {
		in := api.SnapshotRenameArgs{Name: words[0], Snapshot: words[1], NewName: words[2]}
		return show(cmd, a, api.SnapshotRename, in, func(r api.SnapshotResult) { fmt.Printf("Renamed it to %s@%s\n", r.Name, r.Snapshot) })
	})
	var deletion api.SnapshotDeleteArgs
	remove := a.snapshotVerb("rm NAME SNAPSHOT…", "Move snapshots to the trash", 2, -1, func(cmd *cobra.Command, words []string) error {
		return a.each(cmd, words[1:], func(snapshot string) error {
			deletion.Name, deletion.Snapshot = words[0], snapshot
			return show(cmd, a, api.SnapshotDelete, deletion, func(r api.SnapshotResult) {
				undo := pick(r.TrashID != "", "; `mirage recover "+r.TrashID+"` undoes that", "")
				fmt.Printf("%s %s@%s (%s)%s\n", pick(r.DryRun, "Would delete", "Deleted"), r.Name, r.Snapshot, vm.FormatBytes(r.Bytes), undo)
			})
		})
	})
	remove.Flags().BoolVar(&deletion.DryRun, "dry-run", false, "only say what would be deleted")
	purgeFlag(remove, &deletion.PurgeArg, "them")
	cmd := parent("snapshots [NAME]", "List, rename and delete snapshots", list, rename, remove)
	cmd.Args, cmd.ValidArgsFunction = takes(0, 1), list.ValidArgsFunction
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		return list.RunE(cmd, args)
	}
	return cmd
}
