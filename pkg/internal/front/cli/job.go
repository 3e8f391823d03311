package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

func (a *app) jobCommand() *cobra.Command {
	return parent("job", "Follow, feed and cancel background work",
		a.jobListCommand(), a.jobGetCommand(), a.jobInputCommand(), a.jobCancelCommand())
}

func jobState(j api.JobSummary) string {
	switch {
	case j.ExitCode != nil:
		return "exit " + strconv.Itoa(*j.ExitCode)
	case j.Waiting != "":
		return fmt.Sprintf("%s (VM %s)", j.State, j.Waiting)
	case j.Progress != nil && !j.Progress.Finished:
		return escape.Line(j.Progress.Step) + " " + gauge(progress.Event(*j.Progress))
	}
	return string(j.State)
}

func (a *app) jobListCommand() *cobra.Command {
	in := api.JobListArgs{Paging: api.Everything()}
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List jobs, newest first",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return invokeAndPrint(cmd, a, api.JobList, in, func(r api.JobListResult) {
				t := newTable("JOB", "STATE", "VM", "STARTED", "COMMAND")
				for _, j := range r.Jobs {
					command := shorten(cmp.Or(j.Command, j.Tool), 60)
					t.row(j.Job, jobState(j), j.Name, relative(j.Started), command)
				}
				t.flush()
			})
		},
	}
	cmd.Flags().BoolVar(&in.Running, "running", false, "only those that are still running")
	return cmd
}

func (a *app) jobGetCommand() *cobra.Command {
	var in api.JobGetArgs
	var follow bool
	var wait *int
	cmd := &cobra.Command{
		Use:   "get JOB",
		Short: "Print a job's output and state",
		Args:  takes(1, 1),
		Long: "Print a job's output so far, and its state. " +
			"With --follow, wait for its end and exit as it did. " +
			"With --wait-for, first wait for a line of output, and exit 1 if none has matched.",
		Example: `  mirage job get "$job" --follow
  mirage job get "$job" --wait-for 'Listening on' --wait 2m`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Job = args[0]
			if cmd.Flags().Changed("wait-for") {
				if follow || in.WaitFor == "" {
					return usageError(cmd, "--wait-for needs a pattern, and does not go with --follow")
				}
				return a.awaitLine(cmd, in, wait)
			}
			if wait != nil {
				in.WaitS = *wait
			}
			if a.json && !follow {
				return invokeAndPrint(cmd, a, api.JobGet, in, nil)
			}
			show := a.printJob
			if follow {
				show = a.followJob
			}
			last, err := show(cmd, in)
			if err != nil {
				return err
			}
			err = printResult(a, last, func(last api.JobGetResult) {
				a.notify(last.Notices...)
				if !follow || last.ExitCode == nil {
					a.printJobState(last)
				}
			})
			if err != nil {
				return err
			}
			return jobStatus(last.JobSummary, follow)
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the job ends")
	cmd.Flags().Int64Var(&in.Offset, "offset", 0,
		"start at this `byte` of the output; negative counts from the end")
	cmd.Flags().Var(secondsFlag(&wait), "wait",
		"wait up to this long for it to end, at most 45s; or for the line of --wait-for")
	cmd.Flags().StringVar(&in.WaitFor, "wait-for", "", "wait for a line that matches this `REGEXP` (RE2)")
	return cmd
}

// awaitLine waits until a line matches, the job ends or the seconds of limit have passed, and
// then prints the job. A nil limit is none.
func (a *app) awaitLine(cmd *cobra.Command, in api.JobGetArgs, limit *int) error {
	const longestWaitS = 45
	left := math.MaxInt
	if limit != nil {
		left = max(*limit, 1)
	}
	var last api.JobGetResult
	matched := false
	for running := true; running && !matched && left > 0; left -= in.WaitS {
		in.WaitS = min(left, longestWaitS)
		page, err := invoke(cmd, a, api.JobGet, in)
		if err != nil {
			return err
		}
		last = page
		running = page.Running
		matched = page.Matched != nil && *page.Matched
	}
	if a.json {
		if err := printJSON(last); err != nil {
			return err
		}
	} else {
		page, err := a.printJob(cmd, api.JobGetArgs{Job: in.Job, Offset: in.Offset})
		if err != nil {
			return err
		}
		a.notify(page.Notices...)
		a.printJobState(page)
	}
	if !matched {
		a.notify(fmt.Sprintf("No line has matched %q.", in.WaitFor))
		return exitStatus(exitFailure)
	}
	return nil
}

// printJobState says how a job stands. Only one that went wrong is named under --quiet.
func (a *app) printJobState(last api.JobGetResult) {
	state := fmt.Sprintf("%s: %s", last.Job, cmp.Or(last.Error, jobState(last.JobSummary)))
	succeeded := last.State == api.JobFinished && (last.ExitCode == nil || *last.ExitCode == 0)
	if last.Running || succeeded {
		a.remark(state)
	} else {
		a.notify(state)
	}
}

// jobStatus returns the exit status of `job get`, which is the job's own only under --follow.
func jobStatus(j api.JobSummary, followed bool) error {
	switch {
	case !followed:
		return nil
	case j.ExitCode != nil:
		return exitStatus(*j.ExitCode)
	case j.State != api.JobFinished:
		return exitStatus(exitFailure)
	}
	return nil
}

// followJob prints a job's output as it comes, and returns the job's last state.
func (a *app) followJob(cmd *cobra.Command, in api.JobGetArgs) (api.JobGetResult, error) {
	defer a.progress.clear()
	in.WaitS = 0
	if a.json {
		// The result is then the last page of the output.
		if _, err := invokeWithStreams(cmd, a, op.Streams{Stdout: io.Discard}, api.JobGet, in); err != nil {
			return api.JobGetResult{}, err
		}
		return a.printJob(cmd, in)
	}
	stdout, stderr := a.guest.writers()
	streams := op.Streams{Stdout: belowProgress{a, stdout}, Stderr: belowProgress{a, stderr}}
	last, err := invokeWithStreams(cmd, a, streams, api.JobGet, in)
	a.noteLostOutput(last)
	return last, err
}

// belowProgress takes the progress bar off the terminal before it writes.
type belowProgress struct {
	app *app
	to  io.Writer
}

func (w belowProgress) Write(p []byte) (int, error) {
	w.app.progress.clear()
	return w.to.Write(p)
}

func (a *app) noteLostOutput(result api.JobGetResult) {
	if result.LostBytes > 0 {
		a.notify(fmt.Sprintf("%d bytes of output are no longer kept.", result.LostBytes))
	}
}

// printJob prints a job's output so far, page by page, and returns the last page.
func (a *app) printJob(cmd *cobra.Command, in api.JobGetArgs) (api.JobGetResult, error) {
	toOut, toErr := a.guest.writers()
	in.MaxBytes = 1_000_000
	for {
		page, err := invoke(cmd, a, api.JobGet, in)
		if err != nil {
			return page, err
		}
		a.noteLostOutput(page)
		if stdout, stderr := page.Exact(); !a.json && len(stdout)+len(stderr) > 0 {
			_, outErr := toOut.Write(stdout)
			_, errErr := toErr.Write(stderr)
			err = errors.Join(outErr, errErr)
		}
		if err != nil || !page.More {
			return page, err
		}
		in.Offset = page.NextOffset
		in.WaitS = 0
	}
}

func (a *app) jobInputCommand() *cobra.Command {
	var in api.JobInputArgs
	cmd := &cobra.Command{
		Use:   "input JOB [LINE]",
		Short: "Send a line, stdin, a signal or a terminal's size to a background command",
		Example: `  mirage job input "$job" yes
  mirage job input "$job" --signal TERM
  mirage job input "$job" --size 120x40`,
		Args:  takes(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Job = args[0]
			req := newRequest()
			sendsEvent := in.Signal != "" || in.Rows > 0
			if len(args) == 2 {
				// As a stream, a line need not be UTF-8.
				req.Streams = &op.Streams{Stdin: strings.NewReader(args[1] + "\n")}
			} else if !sendsEvent && (!in.EOF || !isTerminal(os.Stdin)) {
				req.Streams = &op.Streams{Stdin: os.Stdin}
			}
			caller, err := a.caller()
			if err != nil {
				return err
			}
			result, err := op.Invoke(cmd.Context(), caller, req, api.JobInput, in)
			if err != nil || !a.json {
				return err
			}
			return printJSON(result)
		},
	}
	cmd.Flags().BoolVar(&in.EOF, "eof", false, "close its input afterwards")
	cmd.Flags().StringVar(&in.Signal, "signal", "", "send the signal of this `NAME`, such as TERM, in place of stdin")
	cmd.Flags().Var(terminalSizeFlag(&in.TerminalSize), "size", "resize its terminal, in place of sending stdin")
	return cmd
}

func (a *app) jobCancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel JOB…",
		Short: "End jobs",
		Args:  takes(1, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd, args, func(id string) error {
				in := api.JobCancelArgs{Job: id}
				return invokeAndPrint(cmd, a, api.JobCancel, in, func(j api.JobSummary) {
					fmt.Println(j.Job+":", jobState(j))
				})
			})
		},
	}
}
