package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const defaultReport = "mirage-report.txt"

func (a *app) doctorCommand() *cobra.Command {
	var reportPath string
	cmd := &cobra.Command{
		Use: "doctor [--report [FILE]]", Short: "Check what this host can run, and say how to mend what it cannot", Args: takes(0, 1),
		Long: "Check what this host can run, and say how to mend what it cannot.\n\n" +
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
			r, err := invoke(cmd, a, api.HostInfo, api.HostInfoArgs{Report: reportPath != ""})
			if err == nil && reportPath != "" {
				err = createPrivateFile(reportPath, r.Report)
			}
			switch {
			case err != nil:
				return err
			case a.json:
				err = printJSON(r)
			default:
				fmt.Printf("Mirage %s on %s/%s, %s, %s; state in %s\n\n", r.Version, r.OS, r.Arch, plural(r.CPUs, "CPU"), megabytes(r.MemoryMB), r.Home)
				t := newTable()
				for _, check := range r.Checks {
					t.row(string(check.Status), check.Check, check.Detail)
				}
				t.flush()
				if reportPath != "" {
					fmt.Printf("\nWrote %s. Read it before you share it.\n", escape.Line(reportPath))
				}
			}
			if err == nil && !r.OK {
				return exitStatus(exitFailure)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&reportPath, "report", "", "write a bug report to a new `FILE`")
	cmd.Flags().Lookup("report").NoOptDefVal = defaultReport
	return cmd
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

func (a *app) dfCommand() *cobra.Command {
	return &cobra.Command{
		Use: "df", Short: "Show the disk space that Mirage really uses", Args: takes(0, 0),
		Long: "Show the disk space that Mirage really uses. What is shared counts once, in the\nfirst row that uses it.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, a, api.HostUsage, struct{}{}, func(r api.DiskUsageResult) {
				t := newTable("KIND", "COUNT", "SPACE")
				for _, u := range r.Usage {
					t.row(u.Kind, pick(u.Count > 0, strconv.Itoa(u.Count), ""), vm.FormatBytes(u.Bytes))
				}
				t.row("total", "", vm.FormatBytes(r.TotalBytes)+", with "+vm.FormatBytes(r.FreeBytes)+" free")
				t.flush()
			})
		},
	}
}

func (a *app) pruneCommand() *cobra.Command {
	var in api.PruneArgs
	cmd := &cobra.Command{
		Use: "prune", Short: "Clear what crashes left and what has expired", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, a, api.HostPrune, in, func(r api.PruneResult) {
				t := newTable()
				for _, garbage := range r.Removed {
					t.row(garbage.Kind, garbage.Path)
				}
				t.flush()
				fmt.Printf("%s %s (%s)\n", pick(r.DryRun, "Would clear", "Cleared"), plural(len(r.Removed), "item"), vm.FormatBytes(r.Bytes))
			})
		},
	}
	cmd.Flags().BoolVar(&in.All, "all", false, "drop warm templates and waiting spares too")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be cleared")
	return cmd
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print Mirage's version", Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if a.json {
				return printJSON(struct {
					Version string `json:"version"`
					OS      string `json:"os"`
					Arch    string `json:"arch"`
				}{programs.Version(), runtime.GOOS, runtime.GOARCH})
			}
			_, err := fmt.Printf("mirage %s %s/%s\n", programs.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
