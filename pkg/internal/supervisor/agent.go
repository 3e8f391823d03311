package supervisor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// How long a start waits for the agent. Both leave room for emulation on a busy
// host.
const (
	kernelBootTime = 3 * time.Minute
	systemBootTime = 15 * time.Minute
)

// agent holds the current session with the guest's agent, if there is one.
type agent struct {
	mu      sync.Mutex
	session *agentclient.Session
	changed chan struct{}
}

func (a *agent) set(session *agentclient.Session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.changed != nil {
		close(a.changed)
	}
	a.session, a.changed = session, nil
}

// current returns the session, or nil and a channel that closes when there may
// be one.
func (a *agent) current() (*agentclient.Session, <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.changed == nil {
		a.changed = make(chan struct{})
	}
	if a.session != nil {
		select {
		case <-a.session.Done():
		default:
			return a.session, a.changed
		}
	}
	return nil, a.changed
}

// client returns nil while the agent is not connected.
func (a *agent) client() *agentclient.Client {
	if session, _ := a.current(); session != nil {
		return agentclient.New(session.Open)
	}
	return nil
}

// attend keeps a session with the agent for as long as the machine lives, across
// reboots of the guest. No command runs before the guest has been set up.
func (s *Supervisor) attend() {
	ready := sync.OnceFunc(s.becomeReady)
	config := s.record().Config
	if config.Agent {
		defer s.limitBoot(config, ready).Stop()
	} else {
		ready() // an agent may still be installed by hand, so keep listening
	}
	link := agentclient.NewLink(s.machine.Line())
	var service serviceAgent
	for s.life.Err() == nil {
		session, err := s.connect(link, &service)
		if err != nil {
			s.pauseAfter(err)
			continue
		}
		s.agent.set(session)
		ready()
		select {
		case <-session.Done():
			s.log.Info("the agent has gone; waiting for it to return")
		case <-s.life.Done():
		}
		s.agent.set(nil)
		_ = session.Close()
	}
}

func (s *Supervisor) limitBoot(config vm.Config, ready func()) *time.Timer {
	if config.Boot == vm.BootKernel {
		return time.AfterFunc(kernelBootTime, func() {
			if !s.isReady() {
				s.failStart(fmt.Errorf("its agent did not answer within %s", kernelBootTime))
			}
		})
	}
	// A system of its own may be busy updating itself, so it is left running.
	return time.AfterFunc(systemBootTime, ready)
}

func (s *Supervisor) pauseAfter(err error) {
	if s.life.Err() == nil {
		s.log.Warn("no session with the agent", zap.Error(err))
	}
	select {
	case <-s.life.Done():
	case <-time.After(500 * time.Millisecond):
	}
}

func (s *Supervisor) connect(link *agentclient.Link, service *serviceAgent) (*agentclient.Session, error) {
	session, err := link.Connect(s.life)
	if err != nil {
		return nil, err
	}
	s.log.Info("agent connected", zap.String("transport", s.machine.Line().Transport()), zap.Int("protocol", session.Version()))
	s.jobs.agent.set(session)
	guest := agentclient.New(session.Open)
	if err = s.setUp(s.life, guest); err == nil {
		err = s.renewService(session, service)
	}
	if err == nil {
		err = s.mountOnConnect(guest)
	}
	if err == nil {
		err = s.renewIdentity(s.life, guest)
	}
	if err == nil {
		err = s.awaitMacBoot(session)
	}
	if err != nil {
		_ = session.Close()
		return nil, err
	}
	if s.launch.WarmUp && !s.isReady() {
		// Its result does not matter: an image need not have a shell.
		_, _ = guest.Exec(s.life, wire.Exec{Command: "true", Timeout: time.Minute}, agentclient.Stdio{})
	}
	return session, nil
}

func (s *Supervisor) becomeReady() {
	s.transition.Lock()
	defer s.transition.Unlock()
	if s.life.Err() != nil {
		return
	}
	connected := s.agent.client() != nil
	err := s.update(func(r *store.Record) {
		r.Status.State, r.Status.Transport = api.StateRunning, s.machine.Line().Transport()
		if !connected {
			r.Status.Notices = append(r.Status.Notices, noAgent(r.Name).Message+". "+noAgent(r.Name).Hint)
		}
		if r.Lifetime.TTLSeconds > 0 && r.Lifetime.Expires.IsZero() {
			r.Lifetime.Expires = time.Now().UTC().Add(time.Duration(r.Lifetime.TTLSeconds) * time.Second)
		}
	})
	if err != nil {
		s.failStart(err)
		return
	}
	record := s.record()
	if record.Role == store.Kept {
		s.tidy()
	}
	s.log.Info("ready", zap.Duration("after", time.Since(record.Status.Started)))
	s.activity.touch()
	close(s.ready)
}

// awaitSession waits out a reboot of the guest.
func (s *Supervisor) awaitSession(ctx context.Context) (*agentclient.Session, error) {
	const patience = time.Minute
	timeout := time.After(patience)
	for {
		session, changed := s.agent.current()
		if session != nil {
			return session, nil
		}
		if record := s.record(); !record.Config.Agent {
			return nil, noAgent(record.Name)
		}
		select {
		case <-changed:
		case <-s.life.Done():
			return nil, s.checkAlive()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-timeout:
			return nil, errdefs.New(api.CodeAgentUnreachable, "the agent in %s has not answered for %s", s.record().Name, patience)
		}
	}
}

func noAgent(name string) *api.Error {
	return errdefs.New(api.CodeAgentUnreachable, "No agent answers in %s, so it cannot run commands", name).
		WithHint("Use its screen, or install the agent with `mirage prep %s` (vm_prep).", name)
}
