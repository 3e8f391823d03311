package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
)

const defaultReport = "mirage-report.txt"

func (a *app) doctorCommand() *cobra.Command {
	var reportPath string
	var verify bool
	cmd := &cobra.Command{
		Use:   "doctor [--verify] [--report [FILE]]",
		Short: "Check what this host can run, and say how to mend what it cannot",
		Args:  takes(0, 1),
		Long: "Check what this host can run, and say how to mend what it cannot.\n\n" +
			"With --verify, also read every byte of every saved memory, and name each VM,\n" +
			"snapshot and template whose memory is damaged. The exit status is then not 0.\n\n" +
			"With --report, also write one file to attach to a bug report: versions, these\n" +
			"checks, settings, the states of VMs and the ends of logs. It has no secrets,\n" +
			"commands or output of guests. Only you can read it, and it replaces no file.",
		RunE: func(cmd *cobra.Command, args []string) error {
			// A flag whose value is optional takes one only after an equals sign.
			if len(args) > 0 && reportPath != defaultReport {
				return usageError(cmd, "too many arguments")
			}
			if len(args) > 0 {
				reportPath = args[0]
			}
			if cmd.Flags().Changed("report") && reportPath == "" {
				return usageError(cmd, "the name of the report's file is empty")
			}
			return a.checkHost(cmd, reportPath, verify)
		},
	}
	cmd.Flags().BoolVar(&verify, "verify", false, "check every byte of every saved memory")
	cmd.Flags().StringVar(&reportPath, "report", "", "write a bug report to a new `FILE`")
	cmd.Flags().Lookup("report").NoOptDefVal = defaultReport
	return cmd
}

// checkHost prints the host's checks, and writes a report unless reportPath is empty.
func (a *app) checkHost(cmd *cobra.Command, reportPath string, verify bool) error {
	info, err := invoke(cmd, a, api.HostInfo, api.HostInfoArgs{Report: reportPath != "", Verify: verify})
	if err != nil {
		return err
	}
	if reportPath != "" {
		if err := createPrivateFile(reportPath, info.Report); err != nil {
			return err
		}
	}
	err = printResult(a, info, func(r api.HostInfoResult) { printChecks(r, reportPath) })
	if err != nil {
		return err
	}
	if !info.OK {
		return exitStatus(exitFailure)
	}
	return nil
}

func printChecks(r api.HostInfoResult, reportPath string) {
	fmt.Printf("Mirage %s on %s/%s, %s, %s; state in %s\n\n",
		r.Version, r.OS, r.Arch, plural(r.CPUs, "CPU"), megabytes(r.MemoryMB), r.Home)
	t := newTable()
	for _, check := range r.Checks {
		t.row(string(check.Status), check.Check, check.Detail)
	}
	t.flush()
	if reportPath != "" {
		fmt.Printf("\nWrote %s. Read it before you share it.\n", escape.Line(reportPath))
	}
}

// createPrivateFile writes a new file that only its owner can read.
func createPrivateFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return errdefs.New(api.CodeAlreadyExists, "%s exists already", path).
			WithHint("Name a new file, as in `mirage doctor --report FILE`.")
	}
	if err != nil {
		return errdefs.From(err).WithHint("Name a file in a folder that exists, and that you can write.")
	}
	_, writeErr := file.WriteString(text)
	if err := errors.Join(writeErr, file.Close()); err != nil {
		_ = os.Remove(path) // Half a report would stand in the way of the next try.
		return err
	}
	return nil
}
