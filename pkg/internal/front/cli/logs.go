package cli

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
)

func (a *app) logsCommand() *cobra.Command {
	var in api.LogsArgs
	var follow bool
	var tail int
	cmd := &cobra.Command{
		Use:               "logs NAME|JOB",
		Short:             "Print a VM's log, or a job's output",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		Long: "Print the output of a VM's services, or if it has none, its supervisor's log.\n" +
			"It works for stopped and crashed VMs, and for an hour after a run.\n" +
			"Given a job's id, print its output as `mirage job get` does.",
		Example: `  mirage logs web -f
  mirage logs web --service worker -n 20
  mirage logs dev --source console
  mirage logs dev --source network -f`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			in.Limit = tail
			if tail == 0 {
				in.Cursor = cmp.Or(in.Cursor, "0")
				in.Limit = 10000
			}
			err := a.printLog(cmd, in, follow)
			// A VM may have such a name too, and comes first.
			if job.LooksLikeID(in.Name) && errdefs.Is(err, api.CodeNotFound) {
				return a.printJobAsLog(cmd, in.Name, follow)
			}
			return err
		},
	}
	cmd.Flags().StringVar((*string)(&in.Source), "source", "",
		"which `log`: services, supervisor, console or network")
	cmd.Flags().StringVar(&in.Service, "service", "", "only the output of the service with this `name`")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new lines")
	cmd.Flags().IntVarP(&tail, "tail", "n", 0, "only the last `N` lines")
	cmd.Flags().StringVar(&in.Cursor, "cursor", "", "start at the next_cursor of an earlier --json")
	completeFlag(cmd, "source", "services", "supervisor", "console", "network")
	return cmd
}

func (a *app) printJobAsLog(cmd *cobra.Command, id string, follow bool) error {
	for _, flag := range []string{"source", "service", "tail", "cursor"} {
		if cmd.Flags().Changed(flag) {
			return errdefs.New(api.CodeInvalidArgument, "--%s is for a VM's log, and %s is a job", flag, id).
				WithHint("Leave it out, or get the end of the output with `mirage job get %s --offset -2000`.", id)
		}
	}
	get := a.jobGetCommand()
	if err := get.Flags().Set("follow", strconv.FormatBool(follow)); err != nil {
		return err
	}
	return get.RunE(cmd, []string{id})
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
		// The default changes when the VM gets its first service, and a cursor belongs to one log.
		in.Source = page.Source
		in.Cursor = page.NextCursor
		in.WaitS = 45
	}
}
