package cli

import (
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
	"github.com/mirage/mirage/pkg/internal/front/diffstat"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func (a *app) diffCommand() *cobra.Command {
	in := api.DiffArgs{Paging: api.Everything()}
	cmd := &cobra.Command{
		Use:   "diff NAME|CHANGES [PATH…]",
		Short: "Show what a VM has changed in its workspace, or on its disk",
		Long: `Show what a VM has changed in its workspace, as a patch that git apply takes.

NAME is a VM or VM@SNAPSHOT. CHANGES is the id that a run with a workspace
prints. A PATH starts from the top of the workspace. With --since, it lists
what has changed on the whole disk, and needs no workspace.`,
		Example: `  mirage diff task
  mirage diff task --stat
  mirage diff dev --since before-install /etc`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			in.Paths = args[1:]
			var err error
			if a.json || in.Stat || in.Since != "" {
				err = a.printChangedFiles(cmd, in)
			} else {
				err = a.printPatch(cmd, in)
			}
			if isStdoutClosed(err) {
				return exitStatus(exitSignalled + syscall.SIGPIPE)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&in.Stat, "stat", false, "list the files without the patch")
	cmd.Flags().StringVar(&in.Since, "since", "", "list what changed on the whole disk since this `snapshot`")
	return cmd
}

// wantsColor follows the convention of no-color.org.
func wantsColor() bool {
	return isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func (a *app) printPatch(cmd *cobra.Command, in api.DiffArgs) error {
	in.ForTerminal = isTerminal(os.Stdout)
	var stdout io.Writer = os.Stdout
	if wantsColor() {
		colored := patch.NewColorWriter(os.Stdout)
		defer colored.Close()
		stdout = colored
	}
	result, err := invokeWithStreams(cmd, a, op.Streams{Stdout: afterProgress{stdout, a}}, api.VMDiff, in)
	a.progress.clear()
	a.notify(result.Notices...)
	return err
}

// afterProgress keeps a line of progress out of what is written.
type afterProgress struct {
	w   io.Writer
	app *app
}

func (p afterProgress) Write(data []byte) (int, error) {
	p.app.progress.clear()
	return p.w.Write(data)
}

// printChangedFiles joins all the pages.
func (a *app) printChangedFiles(cmd *cobra.Command, in api.DiffArgs) error {
	all, err := invoke(cmd, a, api.VMDiff, in)
	if err != nil {
		return err
	}
	for all.NextCursor != "" {
		in.Cursor = all.NextCursor
		page, err := invoke(cmd, a, api.VMDiff, in)
		if err != nil {
			return err
		}
		all.Files = append(all.Files, page.Files...)
		all.Patch += page.Patch
		all.NextCursor = page.NextCursor
	}
	if a.json {
		return printJSON(all)
	}
	a.notify(all.Notices...)
	return diffstat.WriteStat(os.Stdout, all.Files, all.Summary, wantsColor())
}
