package supervisor

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// Open connects a front to the guest's agent or to its screen. The VM is not
// idle while the connection lasts.
func (s *Supervisor) Open(
	ctx context.Context, target control.Target,
) (conn io.ReadWriteCloser, password string, err error) {
	switch target {
	case control.Agent:
		conn, err = s.openAgent(ctx)
	case control.Observer:
		// An observer does not keep the VM from being idle.
		conn, err = s.openAgent(ctx)
		return conn, "", err
	case control.Usage:
		conn, err = s.openUsage(ctx)
		return conn, "", err
	case control.Screen:
		conn, password, err = s.openScreen(ctx)
	case control.Screenshot:
		conn, err = s.screenshot(ctx)
	case control.SSH:
		conn, err = s.openSSH(ctx)
	default:
		err = errdefs.New(api.CodeUnsupported, "this supervisor has no tunnel to %.40q", target)
	}
	if err != nil {
		return nil, "", err
	}
	s.activity.begin()
	return activeConn{ReadWriteCloser: conn, end: sync.OnceFunc(s.activity.end)}, password, nil
}

// openAgent returns a stream for one call to the agent.
func (s *Supervisor) openAgent(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	if s.paused() {
		// If the hypervisor is frozen, say that: the hint to resume would not help.
		if err := s.checkHypervisor(); err != nil {
			return nil, err
		}
		name := s.record().Name
		return nil, errdefs.New(api.CodeWrongState, "%s is paused", name).
			WithHint("Let it run with `mirage resume %s` (vm_start).", name)
	}
	ctx, stopOpening := s.watchAgent(ctx)
	defer stopOpening()
	session, err := s.awaitSession(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := session.Open(ctx)
	if err != nil {
		return nil, err
	}
	watched, stop := s.watchAgent(context.Background())
	return newWatchedConn(watched, stream, stop), nil
}

func (s *Supervisor) openScreen(ctx context.Context) (io.ReadWriteCloser, string, error) {
	screener, err := startedMachineAs[hypervisor.ScreenDialer](ctx, s)
	if err != nil {
		return nil, "", err
	}
	// Check first, since a request to a frozen hypervisor ties up the screen until it answers.
	if err := s.checkHypervisor(); err != nil {
		return nil, "", err
	}
	conn, password, err := screener.DialScreen(ctx)
	if err != nil {
		return nil, "", err
	}
	watched, stop := s.hypervisorHealth.Watch(context.Background())
	return newWatchedConn(watched, conn, stop), password, nil
}

func (s *Supervisor) screenshot(ctx context.Context) (io.ReadWriteCloser, error) {
	screenshotter, err := startedMachineAs[hypervisor.Screenshotter](ctx, s)
	if err != nil {
		return nil, err
	}
	var ppm []byte
	err = s.hypervisorHealth.Wait(func(context.Context) (err error) {
		ppm, err = screenshotter.Screenshot(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return readOnlyConn{ReadCloser: io.NopCloser(bytes.NewReader(ppm)), Writer: io.Discard}, nil
}

// readOnlyConn is a stream with a fixed content, which ignores what is written to it.
type readOnlyConn struct {
	io.ReadCloser
	io.Writer
}

// startedMachineAs is machineAs for the screen. It waits for the machine but not for its
// agent, since a screen is most wanted while the guest is still booting.
func startedMachineAs[T any](ctx context.Context, s *Supervisor) (machine T, err error) {
	select {
	case <-s.started:
		return machineAs[T](s, "show the screen of")
	case <-s.life.Done():
		return machine, s.checkAlive()
	case <-ctx.Done():
		return machine, ctx.Err()
	}
}

// activeConn counts as a use of the VM until it is closed.
type activeConn struct {
	io.ReadWriteCloser
	end func()
}

func (c activeConn) Close() error {
	c.end()
	return c.ReadWriteCloser.Close()
}

// openSSH connects to the SSH server of a guest that waits for its agent to be installed.
func (s *Supervisor) openSSH(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	if record := s.record(); !record.AwaitsAgentBySSH() {
		return nil, errdefs.New(api.CodeWrongState, "%s is not waiting for its agent", record.Name)
	}
	return s.uplink.network.Dial(ctx, 22)
}
