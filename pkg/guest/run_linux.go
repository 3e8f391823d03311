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
	"github.com/mirage/mirage/pkg/internal/guest/timerslack"
)

// coldplugDelay keeps the drivers that no command needs out of the way of the
// first command.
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
		boot.Keep()
	case slices.Equal(args[1:], []string{boot.ManagedFlag}):
		return serveManaged()
	case slices.Equal(args[1:], []string{agent.LeaderFlag}):
		return agent.LeadSession()
	case len(args) == 1:
		machine := &agent.Linux{Settle: func() {}, PowerOff: boot.PowerOff, Self: self}
		return serve(agent.New(machine), machine, func(context.Context) {})
	}
	return errors.New("this is Mirage's agent: run it inside a VM, as root, with no arguments")
}

// serveManaged is the agent of a guest that Mirage booted, where it also stands
// in for udev and getty.
func serveManaged() error {
	options := boot.ReadOptions()
	settle := sync.OnceFunc(func() {
		boot.Coldplug(options.Display)
		boot.WatchPowerButton()
	})
	machine := &agent.Linux{Managed: true, Settle: settle, PowerOff: boot.PowerOff, Self: self}
	server := agent.New(machine)
	boot.LoadVsock()
	if options.Display {
		// Keys that are typed before the keyboard has its driver are lost.
		settle()
	}
	return serve(server, machine, func(ctx context.Context) {
		if !options.Display {
			time.Sleep(coldplugDelay)
			settle()
		} else if options.Init == "" {
			server.KeepShell(ctx, "/dev/tty1")
		}
	})
}

// serve answers the host, with chores on the side, until the agent is told to
// end. It then stays for the commands that are ending too: their exits and their
// mounts go through it.
func serve(server *agent.Server, machine *agent.Linux, chores func(context.Context)) error {
	timerslack.Loosen()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	defer stop()
	go chores(ctx)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	for deadline := time.Now().Add(boot.Grace); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if server.Idle() && machine.Deserted() {
			break
		}
	}
	syscall.Sync()
	server.Leave()
	return nil
}
