package control_test

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

func attach(t *testing.T, v *store.VM) *control.Client {
	t.Helper()
	supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
	rig.Must(t, err)
	t.Cleanup(func() { _ = supervisor.Close() })
	return supervisor
}

func TestErrorsKeepTheirCodeAndHint(t *testing.T) {
	supervisor := attach(t, machinetest.Running(t, machinetest.New(t), "box"))
	rig.Must(t, supervisor.Pause(t.Context()))
	_, err := supervisor.OpenAgent(t.Context())
	rig.Equal(t, "code", errdefs.From(err).Code, api.CodeWrongState)
	rig.Contains(t, errdefs.From(err).Hint, "mirage resume box")

	rig.Equal(t, "code of an ability that the driver lacks",
		errdefs.From(supervisor.Eject(t.Context())).Code, api.CodeUnsupported)
}

func TestTunnelCarriesBulkDataBothWays(t *testing.T) {
	supervisor := attach(t, machinetest.Running(t, machinetest.New(t), "box"))
	sent := strings.Repeat("0123456789abcdef", 200_000)
	var received strings.Builder
	stdio := agentclient.Stdio{Stdin: strings.NewReader(sent), Stdout: &received}
	_, err := agentclient.New(supervisor.OpenAgent).Exec(t.Context(), wire.Exec{Command: "cat"}, stdio)
	rig.Must(t, err)
	rig.Equal(t, "the data came back whole", received.String() == sent, true)
}

func TestEndedSupervisorIsGone(t *testing.T) {
	v := machinetest.Running(t, machinetest.New(t), "box")
	supervisor := attach(t, v)
	_, err := supervisor.Stop(t.Context(), true)
	rig.Must(t, err)
	rig.Eventually(t, "calls say so", func() bool { return errors.Is(supervisor.Ready(t.Context()), control.ErrGone) })
	_, err = control.Attach(v.Status.Socket, v.Status.Protocol)
	rig.Equal(t, "a new connection says so", errors.Is(err, control.ErrGone), true)
}

func TestNewerSupervisorIsRefused(t *testing.T) {
	_, err := control.Attach("unused", control.Protocol+1)
	rig.Equal(t, "code", errdefs.From(err).Code, api.CodeUnsupported)
}

func TestEveryCallToAFrozenSupervisorEnds(t *testing.T) {
	v := machinetest.Running(t, machinetest.New(t), "box")
	early := attach(t, v)
	stream, err := early.OpenAgent(t.Context())
	rig.Must(t, err)
	defer stream.Close()
	machinetest.Freeze(t, v)

	// A frozen process cannot finish a new connection either.
	late := attach(t, v)
	calls := map[string]func(context.Context) error{
		"Ping": late.Ping, "Ready": late.Ready, "Hold": late.Hold, "Pause": late.Pause, "Resume": early.Resume,
		"Suspend": late.Suspend, "Reconfigure": early.Reconfigure, "Eject": late.Eject,
		"Stop": func(ctx context.Context) error {
			_, err := late.Stop(ctx, false)
			return err
		},
		"Capture": func(ctx context.Context) error {
			_, err := late.Capture(ctx, t.TempDir())
			return err
		},
		"Open": func(ctx context.Context) error {
			_, err := late.OpenAgent(ctx)
			return err
		},
		"Read": func(context.Context) error {
			_, err := io.ReadAll(stream)
			return err
		},
		"Write": func(context.Context) error {
			_, err := stream.Write(make([]byte, 16<<20))
			return err
		},
	}
	var running sync.WaitGroup
	for name, call := range calls {
		running.Go(func() {
			if err := call(t.Context()); !errors.Is(err, control.ErrUnresponsive) {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	running.Wait()
}

func TestSupervisorEndsCleanlyOnSIGTERMWhileItStarts(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Create(t, host, "", "box")
	for range 5 {
		watcher, err := host.Home.Find("box")
		rig.Must(t, err)
		started := make(chan error)
		go func() { started <- host.VMs.Start(t.Context(), v, machine.StartOptions{}) }()
		for watcher.Status.PID == 0 {
			rig.Must(t, watcher.Reload())
		}
		rig.Must(t, syscall.Kill(watcher.Status.PID, syscall.SIGTERM))
		<-started // it may have been in time, or not

		rig.Eventually(t, "it has ended", func() bool { return watcher.Reload() == nil && !watcher.Claimed() })
		rig.Must(t, watcher.Reload())
		log, err := os.ReadFile(vmlog.Path(watcher.LogDir(), vmlog.Supervisor))
		rig.Must(t, err)
		rig.Equal(t, "state, after\n"+string(log), watcher.Status.State, api.StateStopped)
	}
}
