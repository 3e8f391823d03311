package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// snapshotWords lets NAME@SNAPSHOT stand for NAME SNAPSHOT.
func snapshotWords(args []string) []string {
	if name, snapshot, ok := strings.Cut(argument(args, 0), "@"); ok {
		return append([]string{name, snapshot}, args[1:]...)
	}
	return args
}

// snapshotVerb returns a command whose arguments begin with a VM and a snapshot. It takes from
// least to most words, where NAME@SNAPSHOT counts as two.
func (a *app) snapshotVerb(
	use, short string, least, most int, run func(cmd *cobra.Command, words []string) error,
) *cobra.Command {
	return &cobra.Command{
		Use:               use,
		Short:             short,
		ValidArgsFunction: a.completeVMs(1),
		Args: func(cmd *cobra.Command, args []string) error {
			return takes(least, most)(cmd, snapshotWords(args))
		},
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd, snapshotWords(args)) },
	}
}

func (a *app) snapshotCommand() *cobra.Command {
	return a.snapshotVerb("snapshot NAME [SNAPSHOT]", "Keep a VM's disk, and its memory if it runs",
		1, 2, a.takeSnapshot)
}

func (a *app) takeSnapshot(cmd *cobra.Command, words []string) error {
	in := api.SnapshotArgs{Name: words[0], Snapshot: argument(words, 1)}
	err := invokeAndPrint(cmd, a, api.VMSnapshot, in, func(r api.SnapshotResult) {
		a.notify(r.Notices...)
		fmt.Printf("Took %s@%s (%s)\n", r.Name, r.Snapshot, snapshotContent(r.Memory))
	})
	meantSnapshots := slices.Contains([]string{"ls", "list", "rm", "delete"}, in.Name)
	if meantSnapshots && errdefs.Is(err, api.CodeNotFound) {
		return errdefs.From(err).
			WithHint("To list, rename or delete snapshots, see `mirage snapshots --help`.")
	}
	return err
}

func snapshotContent(hasMemory bool) string {
	if hasMemory {
		return "disk and memory"
	}
	return "disk"
}
