// Package cli is the command line. Each command turns its words into the arguments of an
// operation, and that operation's result into text.
//
// root.go lists the commands, and each one is in the file of its name. call.go has the helpers
// with which a command calls an operation.
package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// The exit statuses of Mirage's own.
const (
	exitFailure = 1
	exitUsage   = 2
	// exitMirageFailed replaces those two in commands that exit with a guest command's status.
	exitMirageFailed = 125
	// exitSignalled is added to the number of the signal that ended the program.
	exitSignalled = 128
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
	// outlivesCall sends a fleet's calls to a worker, for work that goes on after its answer.
	outlivesCall bool
	// swept is set after the first of several calls, which has cleared the garbage.
	swept bool
	// dashSupplied is set if the -- before a guest's command was not typed.
	dashSupplied bool
	// parsed is set once the arguments have parsed. An error before that is one of usage.
	parsed   bool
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
	withDash := supplyDash(root, args)
	a.dashSupplied = len(withDash) > len(args)
	root.SetArgs(withDash)
	cmd, err := root.ExecuteContextC(progress.With(ctx, a.showProgress))
	a.progress.clear()
	if err == nil {
		return 0
	}
	return a.reportFailure(ctx, cmd, err)
}

// reportFailure prints a command's error, if it needs printing, and returns the exit status.
func (a *app) reportFailure(ctx context.Context, cmd *cobra.Command, err error) int {
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if received, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
		return exitSignalled + int(received)
	}
	status := exitFailure
	if !a.parsed {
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
