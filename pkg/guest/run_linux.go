package guest

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/guest/boot"
	"github.com/mirage/mirage/pkg/internal/guest/filesession"
	"github.com/mirage/mirage/pkg/internal/guest/timerslack"
)

// coldplugDelay postpones loading the drivers that commands do not need, so that it does
// not slow the first command.
const coldplugDelay = time.Second

// self is this program, even once its file has been replaced or hidden.
const self = "/proc/self/exe"

// run picks the program's role from how it was started.
func run(args []string) error {
	switch {
	case os.Getpid() == 1 && args[0] == "/init":
		boot.Init()
	case filepath.Base(args[0]) == boot.ModprobeName:
		return boot.Modprobe(args[len(args)-1])
	case slices.Equal(args[1:], []string{boot.KeepFlag}):
		boot.KeepAgentRunning()
	case slices.Equal(args[1:], []string{boot.ManagedFlag}):
		return serveManaged()
	case slices.Equal(args[1:], []string{agent.LeaderFlag}):
		return agent.LeadSession()
	case slices.Equal(args[1:], []string{agent.StepFlag}):
		agent.BecomeStep()
	case len(args) == 3 && args[1] == filesession.Flag:
		timerslack.Loosen()
		return filesession.Serve(os.Stdin, os.Stdout, args[2])
	case len(args) == 1:
		// A distribution that booted by itself runs the agent as a service.
		machine := &agent.Linux{FinishBoot: func() {}, PowerOff: boot.PowerOff, Self: self}
		return serve(agent.New(machine), machine, func(context.Context) {})
	}
	return errors.New("this is Mirage's agent: run it inside a VM, as root, with no arguments")
}

// serveManaged is the agent of a guest that Mirage booted, where it also stands
// in for udev and getty.
func serveManaged() error {
	options := boot.ReadOptions()
	finishBoot := sync.OnceFunc(func() {
		boot.Coldplug(options.Display)
		boot.WatchPowerButton()
	})
	machine := &agent.Linux{
		Managed:    true,
		FinishBoot: finishBoot,
		PowerOff:   boot.PowerOff,
		Self:       self,
	}
	server := agent.New(machine)
	boot.LoadVsock()
	if options.Display {
		// Keys that are typed before the keyboard has its driver are lost.
		finishBoot()
	}
	return serve(server, machine, func(ctx context.Context) {
		if !options.Display {
			time.Sleep(coldplugDelay)
			finishBoot()
		} else if options.Init == "" {
			server.KeepShell(ctx, "/dev/tty1")
		}
	})
}

// serve answers the host, and runs background beside that, until a signal ends the agent.
func serve(server *agent.Server, machine *agent.Linux, background func(context.Context)) error {
	timerslack.Loosen()
	agent.DiscardChildSignals()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	ctx, stop := signal.NotifyContext(context.Background(),
		syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	defer stop()
	go background(ctx)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	awaitCommands(server, machine)
	syscall.Sync()
	server.Leave()
	return nil
}

// awaitCommands gives the commands time to end during a shutdown. They need the agent until
// then, because it reports their exits and serves their mounts.
func awaitCommands(server *agent.Server, machine *agent.Linux) {
	deadline := time.Now().Add(boot.TermTimeout)
	for time.Now().Before(deadline) {
		if server.Idle() && machine.CommandsEnded() {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}
