package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/diffstat"
)

func (a *app) applyCommand() *cobra.Command {
	var in api.ApplyArgs
	cmd := &cobra.Command{
		Use:   "apply NAME|CHANGES [PATH…]",
		Short: "Merge what a VM has changed in its workspace into your folder",
		Long: `Merge what a VM has changed in its workspace into your folder.

Your own edits are kept. If both sides changed the same lines, nothing is
changed, and each such file is named. A second apply brings only what is new.`,
		Example: `  mirage apply task
  mirage apply task src/parser.go
  mirage apply task --undo
  mirage apply task --branch fix-parser`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			in.Paths = args[1:]
			// An unset variable in a script must not turn into the call that writes files unchecked.
			for _, name := range []string{"branch", "expect"} {
				if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
					return usageError(cmd, "--"+name+" is empty")
				}
			}
			return invokeAndPrint(cmd, a, api.VMApply, in, func(r api.ApplyResult) { a.printApplied(r, in.Undo) })
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&in.DryRun, "dry-run", false, "only say what would change")
	flags.BoolVar(&in.Force, "force", false, "settle conflicts for the guest; it lifts no protection")
	flags.BoolVar(&in.Undo, "undo", false, "take back the last apply")
	flags.StringVar(&in.Branch, "branch", "", "bring the guest's commits as this `branch`, and change no file")
	flags.StringVar(&in.Expect, "expect", "", "refuse any changes but those with this `digest`, from diff --json")
	taggedFlags(cmd, &in.WritableArg)
	return cmd
}

func (a *app) printApplied(r api.ApplyResult, isUndo bool) {
	switch {
	case r.Branch != nil:
		for _, commit := range r.Branch.Commits {
			fmt.Printf("%.12s %s\n", commit.ID, escape.Line(commit.Subject))
		}
		brought := verb{"Brought", "Would bring"}.tense(r.DryRun)
		fmt.Printf("%s %s to the branch %s\n", brought, plural(r.Branch.Count, "commit"), escape.Name(r.Branch.Name))
		a.notify(r.Notices...)
	case isUndo:
		a.printMerge(r.MergeResult, verb{"Undid the apply in", "Would undo the apply in"})
	default:
		a.printMerge(r.MergeResult, verb{"Applied to", "Would apply to"})
	}
}

// printMerge prints what an apply or a sync did. action goes before the folder.
func (a *app) printMerge(r api.MergeResult, action verb) {
	defer a.notify(r.Notices...)
	if r.Summary.Files == 0 {
		fmt.Printf("Nothing to change in %s\n", escape.Name(r.Folder))
		return
	}
	fmt.Printf("%s %s:\n", action.tense(r.DryRun), escape.Name(r.Folder))
	_ = diffstat.WriteStat(os.Stdout, r.Files, r.Summary, wantsColor())
	for _, path := range r.Merged {
		fmt.Println("With the edits of both sides:", escape.Name(path))
	}
	for _, path := range r.Overruled {
		fmt.Println("Settled by force:", escape.Name(path))
	}
}
