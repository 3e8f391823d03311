package supervisor

import (
	"context"
	"io"
	"sync"

	"github.com/mirage/mirage/pkg/internal/control"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hypervisor"
)

// Open connects a front to the guest's agent or to its screen. The VM is not
// idle while the connection lasts.
func (s *Supervisor) Open(ctx context.Context, target control.Target) (conn io.ReadWriteCloser, password string, err error) {
	switch target {
	case control.Agent:
		conn, err = s.openAgent(ctx)
	case control.Screen:
		conn, password, err = s.openScreen(ctx)
	default:
		err = errdefs.New(errdefs.Unsupported, "this supervisor has no tunnel to %.40q", target)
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
		return nil, errdefs.New(errdefs.WrongState, "%s is paused", record.Name).
			WithHint("Let it run with `mirage resume %s` (vm_start).", record.Name)
	}
	session, err := s.awaitSession(ctx)
	if err != nil {
		return nil, err
	}
	return session.Open(ctx)
}

func (s *Supervisor) openScreen(ctx context.Context) (io.ReadWriteCloser, string, error) {
	// A screen is most wanted while the guest is still booting.
	select {
	case <-s.started:
	case <-s.life.Done():
		return nil, "", s.checkAlive()
	case <-ctx.Done():
		return nil, "", ctx.Err()
	}
	screener, err := ability[hypervisor.Screener](s, "show the screen of")
	if err != nil {
		return nil, "", err
	}
	return screener.DialScreen(ctx)
}

type activeConn struct {
	io.ReadWriteCloser
	end func()
}

func (c activeConn) Close() error {
	c.end()
	return c.ReadWriteCloser.Close()
}
