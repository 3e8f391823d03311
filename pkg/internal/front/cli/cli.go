// Package cli is the command line. Each command turns its words into the input
// of an operation, and that operation's result into text; nothing is decided here.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// The exit statuses of Mirage's own.
const (
	exitFailure = 1
	exitUsage   = 2
	// exitMirageFailed replaces both in the commands that exit as the guest's does.
	exitMirageFailed = 125
	exitSignalled    = 128
)

// passesStatus is the annotation of a command that exits with the guest's status.
const passesStatus = "passes-status"

// exitStatus ends the program with nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// interrupted is the cause of a context that a signal ended.
type interrupted syscall.Signal

func (i interrupted) Error() string { return syscall.Signal(i).String() }

// app is one run of the program.
type app struct {
	json  bool
	quiet bool
	host  string
	// lasting has calls made in a worker, for work that goes on after its answer.
	lasting bool
	// swept is set after the first of many calls, which has cleared the garbage.
	swept bool
	// began is set once the arguments have parsed.
	began    bool
	signals  chan os.Signal
	progress progressBar
	guest    guestOutput
}

// Main runs the command line and returns the exit status.
func Main(args []string) int {
	a := &app{signals: make(chan os.Signal, 1)}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	signal.Notify(a.signals, stopSignals()...)
	go func() {
		received := <-a.signals
		signal.Stop(a.signals) // a second one ends the program at once
		cancel(interrupted(received.(syscall.Signal)))
	}()

	root := a.root()
	root.SetArgs(supplyDash(root, args))
	cmd, err := root.ExecuteContextC(progress.With(ctx, a.showProgress))
	a.progress.clear()
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	if received, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
		return exitSignalled + int(received)
	}
	status := exitFailure
	if !a.began {
		if _, explained := errors.AsType[*api.Error](err); !explained {
			err = fromCobra(cmd, err)
		}
		status = exitUsage
	}
	a.printError(err)
	if cmd.Annotations[passesStatus] != "" {
		return exitMirageFailed
	}
	return status
}

// fromCobra turns an error of cobra's into Mirage's, with its list of suggestions as the hint.
func fromCobra(cmd *cobra.Command, err error) error {
	message, suggestions, _ := strings.Cut(err.Error(), "\n\nDid you mean this?")
	return errdefs.New(api.CodeInvalidArgument, "%s", message).
		WithHint("%sSee `%s --help`.", suggest.Offer(strings.Fields(suggestions)), cmd.CommandPath())
}

// knownElsewhereAs has what other tools call a command.
var knownElsewhereAs = map[string][]string{
	"clone":   {"fork", "copy"},
	"create":  {"launch", "new"},
	"forward": {"port", "expose"},
	"image":   {"pull", "push", "commit", "rmi"},
	"info":    {"inspect", "status", "ip"},
	"revert":  {"restore", "rollback"},
	"set":     {"rename", "mv", "mount", "resize"},
	"shell":   {"ssh", "sh", "attach", "console"},
	"stop":    {"kill", "halt", "shutdown"},
}

// Root returns the tree of commands, for generating their documentation.
func Root() *cobra.Command { return new(app).root() }

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "mirage",
		Short: "Throw-away macOS and Linux VMs for AI agents and people",
		Example: `  mirage run -- uname -a
  mirage run python:3.13 -- python -V
  mirage create dev --image debian:13 --start && mirage shell dev`,
		Version:       programs.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			a.began = true
			startLog(cmd)
		},
	}
	cobra.EnableCommandSorting = false
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print the result as JSON, as its MCP tool returns it")
	root.PersistentFlags().BoolVarP(&a.quiet, "quiet", "q", false, "print no progress and no remarks; failures and losses still show")
	root.PersistentFlags().StringVar(&a.host, "on", "", "in a fleet, the `host` to act on")
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID, command.SuggestFor = title, knownElsewhereAs[command.Name()]
			root.AddCommand(command)
		}
	}
	group("Run commands",
		a.runCommand(), a.execCommand(), a.shellCommand(), a.aliasCommand(), a.jobCommand(),
	)
	group("Files",
		a.copyCommand(), a.fileCommand(),
	)
	group("Manage VMs",
		a.createCommand(), a.startCommand(), a.stopCommand(), a.restartCommand(),
		a.pauseCommand(), a.resumeCommand(), a.suspendCommand(), a.setCommand(), a.prepCommand(), a.autologinCommand(),
		a.listCommand(), a.infoCommand(), a.logsCommand(), a.forwardCommand(),
		a.removeCommand(), a.recoverCommand(), a.purgeCommand(),
	)
	group("Snapshots and images",
		a.cloneCommand(), a.snapshotCommand(), a.revertCommand(), a.snapshotsCommand(),
		a.imageCommand(), a.exportCommand(), a.importCommand(),
	)
	group("Screens",
		a.screenshotCommand(), a.inputCommand(), a.viewCommand(),
	)
	group("Agents and permissions",
		serving(a.mcpCommand()), a.approveCommand(), a.auditCommand(), a.secretCommand(),
	)
	group("This host",
		a.doctorCommand(), a.configCommand(), a.dfCommand(), a.pruneCommand(), a.autostartCommand(), a.fleetCommand(), a.versionCommand(),
	)
	root.AddCommand(serving(workerCommand()), serving(serveViewerCommand()))
	return root
}

// request returns a call by the person at this terminal.
func request() op.Request {
	dir, _ := os.Getwd() // without one, relative paths are refused
	name := fmt.Sprintf("uid %d", os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	return op.Request{Client: op.Client{Name: name, Dir: dir}}
}

// invoke calls an operation and prints nothing.
func invoke[In, Out any](cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In) (out Out, err error) {
	caller, err := a.caller()
	if err != nil {
		return out, err
	}
	defer a.progress.clear()
	return op.Invoke(cmd.Context(), caller, request(), operation, in)
}

// show calls an operation and prints its result: as JSON, or through text.
func show[In, Out any](cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In, text func(Out)) error {
	out, err := invoke(cmd, a, operation, in)
	return present(a, out, err, text)
}

// present is the second half of show, for a call that was made in another way.
func present[Out any](a *app, out Out, err error, text func(Out)) error {
	switch {
	case err != nil:
		return err
	case a.json:
		return printJSON(out)
	}
	text(out)
	return nil
}
