package cli

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// runMatrix runs a command in several sources. It prints the output of each, then
// a table, and fails if any did.
func (a *app) runMatrix(cmd *cobra.Command, sources []string, flags *execFlags, run api.RunArgs) error {
	if flags.interactive || run.TTY || run.Cold || run.Arch != "" || len(run.CopyOut)+len(run.Exclude) > 0 || run.Gitignore {
		return usageError(cmd, "-i, -t, --cold, --arch, --copy-out, --exclude and --gitignore take a single source")
	}
	result, err := invoke(cmd, a, api.VMMatrix, api.MatrixArgs{Images: sources, CommandArgs: run.CommandArgs, MachineArgs: run.MachineArgs, CopyIn: run.CopyIn})
	switch {
	case err != nil:
		return err
	case a.json:
		err = printJSON(result)
	default:
		a.printMatrix(result.Runs)
	}
	if err == nil && !result.OK {
		return exitStatus(exitFailure)
	}
	return err
}

func (a *app) printMatrix(rows []api.MatrixRow) {
	inFleet := func(row api.MatrixRow) bool { return row.Result != nil && row.Result.Host != "" }
	t := newTable("SOURCE", "RESULT", "TIME", pick(slices.ContainsFunc(rows, inFleet), "HOST", ""))
	for i, row := range rows {
		r := row.Result
		if r == nil {
			t.row(row.Image, "error", "", "")
			fmt.Fprintf(os.Stderr, "mirage: %s: %s\n", row.Image, escape.Message(row.Error))
			continue
		}
		if r.Stdout+r.Stderr != "" {
			// The margin keeps one guest's output from passing for another's, or for the table.
			fmt.Println(escape.Message("── " + row.Image + "\n" + vmlog.Plain(r.Stdout+r.Stderr+r.Next)))
		}
		for _, notice := range a.unlessQuiet(r.Notices) {
			if !everywhere(rows, notice) {
				a.notify(row.Image + ": " + notice)
			} else if i == 0 {
				a.notify(notice)
			}
		}
		t.row(row.Image, pick(r.ExitCode == 0, "ok", "exit "+strconv.Itoa(r.ExitCode)), (time.Duration(r.DurationMS) * time.Millisecond).String(), r.Host)
	}
	t.flush()
}

func everywhere(rows []api.MatrixRow, notice string) bool {
	return !slices.ContainsFunc(rows, func(row api.MatrixRow) bool {
		return row.Result == nil || !slices.Contains(row.Result.Notices, notice)
	})
}
