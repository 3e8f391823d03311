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
func (s *Supervisor) Open(ctx context.Context, target control.Target) (conn io.ReadWriteCloser, password string, err error) {
	switch target {
	case control.Agent:
		conn, err = s.openAgent(ctx)
	case control.Observer:
		conn, err = s.openAgent(ctx)
		return conn, "", err
	case control.Screen:
		conn, password, err = s.openScreen(ctx)
	case control.Photograph:
		conn, err = s.photograph(ctx)
	case control.SSH:
		conn, err = s.openSSH(ctx)
	default:
		err = errdefs.New(api.CodeUnsupported, "this supervisor has no tunnel to %.40q", target)
	}
	if err != nil {
		return nil, "", err
	}
	return activeConn{conn, sync.OnceFunc(s.activity.begin())}, password, nil
}

// openAgent returns a stream for one call to the agent.
func (s *Supervisor) openAgent(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	if record := s.record(); s.paused() {
		// A resume is no cure under a frozen hypervisor.
		if err := s.checkHypervisor(); err != nil {
			return nil, err
		}
		return nil, errdefs.New(api.CodeWrongState, "%s is paused", record.Name).
			WithHint("Let it run with `mirage resume %s` (vm_start).", record.Name)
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
	screener, err := screenAbility[hypervisor.Screener](ctx, s)
	if err != nil {
		return nil, "", err
	}
	// Once asked, the hypervisor holds the screen until it has answered.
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

func (s *Supervisor) photograph(ctx context.Context) (io.ReadWriteCloser, error) {
	photographer, err := screenAbility[hypervisor.Photographer](ctx, s)
	if err != nil {
		return nil, err
	}
	var ppm []byte
	err = s.hypervisorHealth.Wait(func(context.Context) (err error) {
		ppm, err = photographer.Photograph(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(bytes.NewReader(ppm)), io.Discard}, nil
}

// screenAbility does not wait for the agent: a screen is most wanted while the
// guest is still booting.
func screenAbility[T any](ctx context.Context, s *Supervisor) (machine T, err error) {
	select {
	case <-s.started:
		return ability[T](s, "show the screen of")
	case <-s.life.Done():
		return machine, s.checkAlive()
	case <-ctx.Done():
		return machine, ctx.Err()
	}
}

type activeConn struct {
	io.ReadWriteCloser
	end func()
}

func (c activeConn) Close() error {
	c.end()
	return c.ReadWriteCloser.Close()
}
