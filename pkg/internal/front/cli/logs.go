package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) logsCommand() *cobra.Command {
	var in api.LogsArgs
	var follow bool
	var tail int
	cmd := &cobra.Command{
		Use:               "logs NAME",
		Short:             "Print a VM's log",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		Long: "Print a VM's log. " +
			"It works for stopped and crashed VMs, and for an hour after a run.",
		Example: `  mirage logs dev --source console
  mirage logs dev --source network -f`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			in.Limit = tail
			if tail == 0 {
				in.Cursor = cmp.Or(in.Cursor, "0")
				in.Limit = 10000
			}
			return a.printLog(cmd, in, follow)
		},
	}
	cmd.Flags().StringVar((*string)(&in.Source), "source", "supervisor",
		"which `log`: supervisor, console or network")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new lines")
	cmd.Flags().IntVarP(&tail, "tail", "n", 0, "only the last `N` lines")
	cmd.Flags().StringVar(&in.Cursor, "cursor", "", "start at the next_cursor of an earlier --json")
	completeFlag(cmd, "source", "supervisor", "console", "network")
	return cmd
}

// printLog prints page after page. As JSON it prints one, unless it is to follow.
func (a *app) printLog(cmd *cobra.Command, in api.LogsArgs, follow bool) error {
	for {
		page, err := invoke(cmd, a, api.VMLogs, in)
		switch {
		case err != nil:
			return err
		case !a.json:
			_, err = fmt.Print(page.Text)
		case page.Text != "" || !follow:
			err = printJSON(page)
		}
		if err != nil {
			return err
		}
		onePageOnly := a.json && !follow
		hasNext := page.More || follow && !page.Gone
		if onePageOnly || !hasNext {
			return nil
		}
		in.Cursor = page.NextCursor
		in.WaitS = 45
	}
}
