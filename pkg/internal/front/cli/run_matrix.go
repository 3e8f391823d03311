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
	copiesOrFilters := len(run.CopyOut) > 0 || len(run.Exclude) > 0 || run.Gitignore
	if flags.interactive || run.TTY || run.Cold || run.Arch != "" || copiesOrFilters {
		return usageError(cmd,
			"-i, -t, --cold, --arch, --copy-out, --exclude and --gitignore take a single source")
	}
	if run.UseEntrypoint || len(run.Ports) > 0 {
		return usageError(cmd, "--args and -p take a single source")
	}
	result, err := invoke(cmd, a, api.VMMatrix, api.MatrixArgs{
		Images:       sources,
		CommandArgs:  run.CommandArgs,
		MachineArgs:  run.MachineArgs,
		WorkspaceArg: run.WorkspaceArg,
		CopyIn:       run.CopyIn,
	})
	if err != nil {
		return err
	}
	err = printResult(a, result, func(r api.MatrixResult) { a.printMatrix(r.Runs) })
	if err != nil {
		return err
	}
	if !result.OK {
		return exitStatus(exitFailure)
	}
	return nil
}

func (a *app) printMatrix(rows []api.MatrixRow) {
	inFleet := func(row api.MatrixRow) bool { return row.Result != nil && row.Result.Host != "" }
	t := newTable("SOURCE", "RESULT", "TIME", hostHeading(slices.ContainsFunc(rows, inFleet)))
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
			if !allRowsHaveNotice(rows, notice) {
				a.notify(row.Image + ": " + notice)
			} else if i == 0 {
				a.notify(notice)
			}
		}
		outcome := "ok"
		if r.ExitCode != 0 {
			outcome = "exit " + strconv.Itoa(r.ExitCode)
		}
		took := time.Duration(r.DurationMS) * time.Millisecond
		t.row(row.Image, outcome, took.String(), r.Host)
	}
	t.flush()
}

func allRowsHaveNotice(rows []api.MatrixRow, notice string) bool {
	return !slices.ContainsFunc(rows, func(row api.MatrixRow) bool {
		return row.Result == nil || !slices.Contains(row.Result.Notices, notice)
	})
}
