package supervisor

import (
	"context"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/health"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// How long the hypervisor and the agent may be silent. The agent gets longer, since it
// shares its processors and its memory with whatever the guest runs.
const (
	hypervisorProbeInterval = time.Second
	hypervisorTimeout       = 8 * time.Second
	agentProbeInterval      = 2 * time.Second
	agentTimeout            = 40 * time.Second
)

func (s *Supervisor) setUpMonitors() {
	s.hypervisorHealth = &health.Monitor{
		Probe:    s.pingHypervisor,
		Interval: hypervisorProbeInterval,
		Timeout:  hypervisorTimeout,
		Failure: func() error {
			name := s.record().Name
			return errdefs.New(api.CodeTimeout, "the hypervisor of %s does not answer", name).
				WithHint("End the VM with `mirage stop --force %s` (vm_stop with force).", name)
		},
	}
	s.agentHealth = &health.Monitor{
		Probe:          s.pingAgent,
		Interval:       agentProbeInterval,
		Timeout:        agentTimeout,
		ExpectsSilence: s.halted.Load,
		Failure: func() error {
			name := s.record().Name
			return errdefs.New(api.CodeAgentUnreachable,
				"the agent in %s has not answered for %s", name, agentTimeout).
				WithHint("The guest may be out of memory. Wait for it, "+
					"or restart it with `mirage restart --force %s` (vm_restart).", name)
		},
	}
}

// pingHypervisor returns when the hypervisor has answered or has ended.
func (s *Supervisor) pingHypervisor() {
	if !isClosed(s.started) {
		return // the start has a deadline of its own
	}
	if pinger, ok := s.machine.(hypervisor.Pinger); ok {
		_ = pinger.Ping(s.life)
	}
}

// checkHypervisor returns an error if the hypervisor does not answer.
func (s *Supervisor) checkHypervisor() error {
	return s.hypervisorHealth.Wait(func(context.Context) error {
		s.pingHypervisor()
		return nil
	})
}

// pingAgent returns when the agent has answered or its session has ended.
func (s *Supervisor) pingAgent() {
	if guest := s.agent.client(); guest != nil {
		_ = guest.Ping(s.life)
	}
}

// watchAgent returns a context that ends when the agent, or the hypervisor under it, has
// stopped answering.
func (s *Supervisor) watchAgent(ctx context.Context) (watched context.Context, stop func()) {
	ctx, stopHypervisor := s.hypervisorHealth.Watch(ctx)
	ctx, stopAgent := s.agentHealth.Watch(ctx)
	return ctx, func() {
		stopAgent()
		stopHypervisor()
	}
}

// watchedConn is a stream that fails with the cause of its context, once that has ended.
type watchedConn struct {
	io.ReadWriteCloser
	watched context.Context
	stop    func()
}

func newWatchedConn(watched context.Context, conn io.ReadWriteCloser, stop func()) watchedConn {
	context.AfterFunc(watched, func() { _ = conn.Close() })
	return watchedConn{ReadWriteCloser: conn, watched: watched, stop: stop}
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	if err != nil && c.watched.Err() != nil {
		err = context.Cause(c.watched)
	}
	return n, err
}

func (c watchedConn) Close() error {
	defer c.stop()
	return c.ReadWriteCloser.Close()
}
