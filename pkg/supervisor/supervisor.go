// Package supervisor is the entry point of mirage-supervisor, the process that
// holds one VM.
package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/control"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hypervisor/vz"
	"github.com/mirage/mirage/pkg/internal/macos/installer"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/supervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Main runs the program and returns its exit status. Only main.main may call it,
// because a Mac allows a window on no other thread.
func Main() int { return vz.Main(run) }

func run() int {
	var err error
	switch {
	case control.Spawned():
		err = supervise()
	case len(os.Args) == 2 && os.Args[1] == control.ProbeArgument:
		err = probe()
	case len(os.Args) == 2 && os.Args[1] == installer.Argument:
		err = install()
	default:
		err = fmt.Errorf("version %s; mirage starts this program, once for each VM", programs.Version())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "mirage-supervisor:", err)
		return 1
	}
	return 0
}

func supervise() error {
	claim := control.InheritedClaim()
	home, err := store.Locate()
	if err != nil {
		return err
	}
	s := supervisor.New(newDriver(), home, claim)

	// Caught rather than ignored, since a child would inherit an ignored signal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		<-terminated
		s.Terminate()
	}()

	control.Serve(s, s.Done())
	return nil
}

// install answers an installer.Process. It ends with its stdin rather than by a
// signal, so that it cleans up after a front that was interrupted or killed.
func install() error {
	signal.Ignore(syscall.SIGINT, syscall.SIGPIPE, syscall.SIGHUP)
	return installer.Serve(context.Background(), newDriver(), os.Stdin, os.Stdout)
}

// probe answers control.Probe.
func probe() error {
	var hardware vm.Hardware
	if err := json.NewDecoder(os.Stdin).Decode(&hardware); err != nil {
		return err
	}
	var report control.Report
	var err error
	if report.Host, err = newDriver().Probe(context.Background(), hardware); err != nil {
		report.Error = errdefs.From(err)
	}
	return json.NewEncoder(os.Stdout).Encode(report)
}
