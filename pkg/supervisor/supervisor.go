// Package supervisor is the entry point of mirage-supervisor, the process that
// holds one VM.
package supervisor

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/supervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz"
	"github.com/mirage/mirage/pkg/internal/supervisor/macinstaller"
)

// Main runs the program and returns its exit status. Only main.main may call it,
// because a Mac allows a window on no other thread.
func Main() int { return vz.Main(run) }

func run() int {
	var err error
	switch {
	case control.Spawned():
		err = supervisor.Serve(newDriver())
	case len(os.Args) == 2 && os.Args[1] == control.ProbeArgument:
		err = control.AnswerProbe(newDriver(), os.Stdin, os.Stdout)
	case len(os.Args) == 2 && os.Args[1] == macinstaller.Argument:
		err = install()
	default:
		err = fmt.Errorf("version %s; mirage starts this program, once for each VM",
			programs.Version())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "mirage-supervisor:", err)
		return 1
	}
	return 0
}

// install runs a macOS installation for the front that started this process. It ignores
// signals and ends when its stdin closes, so that it can clean up after a front that was
// interrupted or killed.
func install() error {
	signal.Ignore(syscall.SIGINT, syscall.SIGPIPE, syscall.SIGHUP)
	return macinstaller.Serve(context.Background(), newDriver(), os.Stdin, os.Stdout)
}
