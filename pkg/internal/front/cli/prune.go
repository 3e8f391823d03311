package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) pruneCommand() *cobra.Command {
	var in api.PruneArgs
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Clear what crashes left, what has expired and the build cache",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return invokeAndPrint(cmd, a, api.HostPrune, in, func(r api.PruneResult) {
				t := newTable()
				ofBuilds := 0
				for _, garbage := range r.Removed {
					if garbage.Kind == store.BuildCacheKind {
						ofBuilds++
					} else {
						t.row(garbage.Kind, garbage.Path)
					}
				}
				if ofBuilds > 0 {
					t.row(store.BuildCacheKind, plural(ofBuilds, "item"))
				}
				t.flush()
				fmt.Printf("%s %s (%s)\n", verb{"Cleared", "Would clear"}.tense(r.DryRun),
					plural(len(r.Removed), "item"), vm.FormatBytes(r.Bytes))
			})
		},
	}
	cmd.Flags().BoolVar(&in.All, "all", false, "drop warm templates, waiting spares and the memory cache too")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be cleared")
	return cmd
}
