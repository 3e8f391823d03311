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

const (
	// How long a start waits for the agent. Both leave room for emulation on a busy host.
	kernelBootTimeout = 3 * time.Minute
	systemBootTimeout = 15 * time.Minute

	// rebootTimeout is how long a call waits for an agent that has gone to return.
	rebootTimeout = time.Minute
	// reconnectDelay is the pause after a failed attempt to connect to the agent.
	reconnectDelay = 500 * time.Millisecond
)

// agentSession holds the current session with the guest's agent, if there is one.
type agentSession struct {
	mu      sync.Mutex
	session *agentclient.Session
	// changed is closed by the next call of set.
	changed chan struct{}
}

func (a *agentSession) set(session *agentclient.Session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.changed != nil {
		close(a.changed)
	}
	a.session = session
	a.changed = nil
}

// current returns the session, or nil and a channel that closes when there may
// be one.
func (a *agentSession) current() (*agentclient.Session, <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.changed == nil {
		a.changed = make(chan struct{})
	}
	if a.session == nil || isClosed(a.session.Done()) {
		return nil, a.changed
	}
	return a.session, a.changed
}

// client returns nil while the agent is not connected.
func (a *agentSession) client() *agentclient.Client {
	if session, _ := a.current(); session != nil {
		return agentclient.New(session.Open)
	}
	return nil
}

// stayConnected keeps a session with the agent for as long as the machine lives, across
// reboots of the guest. It publishes a session only after the guest has been set up, so
// no command runs before that.
func (s *Supervisor) stayConnected() {
	ready := sync.OnceFunc(s.becomeReady)
	config := s.record().Config
	if config.Agent {
		bootTimer := s.startBootTimer(config, ready)
		defer bootTimer.Stop()
	} else {
		ready() // an agent may still be installed by hand, so keep listening
	}
	link := agentclient.NewLink(s.machine.Line())
	var service serviceAgent
	for s.life.Err() == nil {
		session, err := s.connect(link, &service)
		if err != nil {
			s.waitToReconnect(err)
			continue
		}
		s.agent.set(session)
		s.services.Connect(agentclient.New(session.Open))
		ready()
		select {
		case <-session.Done():
			s.log.Info("the agent has gone; waiting for it to return")
		case <-s.life.Done():
		}
		s.agent.set(nil)
		s.services.Connect(nil)
		_ = session.Close()
	}
}

// startBootTimer limits how long the start waits for the agent's first answer.
func (s *Supervisor) startBootTimer(config vm.Config, ready func()) *time.Timer {
	if config.Boot == vm.BootKernel {
		return time.AfterFunc(kernelBootTimeout, func() {
			if !s.isReady() {
				s.failStart(fmt.Errorf("its agent did not answer within %s", kernelBootTimeout))
			}
		})
	}
	// A system that boots from its own disk may be busy updating itself, so it is left
	// running, and counts as ready without its agent.
	return time.AfterFunc(systemBootTimeout, ready)
}

func (s *Supervisor) waitToReconnect(err error) {
	if s.life.Err() == nil {
		s.log.Warn("no session with the agent", zap.Error(err))
	}
	select {
	case <-s.life.Done():
	case <-time.After(reconnectDelay):
	}
}

// connect waits for the agent, and returns a session with a guest that is ready for commands.
func (s *Supervisor) connect(
	link *agentclient.Link, service *serviceAgent,
) (*agentclient.Session, error) {
	session, err := link.Connect(s.life)
	if err != nil {
		return nil, err
	}
	s.log.Info("agent connected", zap.String("transport", s.machine.Line().Transport()))
	s.jobs.agent.set(session)
	if err := s.prepareGuest(session, service); err != nil {
		_ = session.Close()
		return nil, err
	}
	if s.launch.WarmUp && !s.isReady() {
		s.warmUp(agentclient.New(session.Open))
	}
	return session, nil
}

// warmUp has the guest of a template or a spare do what its first command would otherwise wait
// for. No result matters: an image need not have a shell.
func (s *Supervisor) warmUp(guest *agentclient.Client) {
	if s.record().Role == store.Helper {
		// This also finishes the boot. Left to the save, it would use up what the commands leave.
		s.syncGuest(s.life)
	}
	// The second command uses again what the first has left, as all later ones will.
	for range 2 {
		command := wire.Exec{Command: "true", Timeout: time.Minute}
		_, _ = guest.Exec(s.life, command, agentclient.Stdio{})
	}
}

// prepareGuest does all that must come before the first command of a new session.
func (s *Supervisor) prepareGuest(session *agentclient.Session, service *serviceAgent) error {
	guest := agentclient.New(session.Open)
	if err := s.setUp(s.life, guest); err != nil {
		return err
	}
	if err := s.renewService(session, service); err != nil {
		return err
	}
	if err := s.mountOnConnect(guest); err != nil {
		return err
	}
	if err := s.renewIdentity(s.life, guest); err != nil {
		return err
	}
	return s.awaitMacBoot(session)
}

// becomeReady records that the start has succeeded, and wakes the callers of Ready.
func (s *Supervisor) becomeReady() {
	s.transition.Lock()
	defer s.transition.Unlock()
	if s.life.Err() != nil {
		return
	}
	connected := s.agent.client() != nil
	err := s.update(func(r *store.Record) {
		r.Status.State = api.StateRunning
		r.Status.Transport = s.machine.Line().Transport()
		if !connected {
			missing := noAgent(r.Name)
			r.Status.Notices = append(r.Status.Notices, missing.Message+". "+missing.Hint)
		}
		if r.Lifetime.TTLSeconds > 0 && r.Lifetime.Expires.IsZero() {
			timeToLive := time.Duration(r.Lifetime.TTLSeconds) * time.Second
			r.Lifetime.Expires = time.Now().UTC().Add(timeToLive)
		}
		r.Lifetime.Lease.Begin()
	})
	if err != nil {
		s.failStart(err)
		return
	}
	record := s.record()
	if record.Role == store.Kept {
		s.tidy()
	}
	s.tidyVolumes()
	s.shortenChainsAfterStart()
	s.log.Info("ready", zap.Duration("after", time.Since(record.Status.Started)))
	s.activity.touch()
	close(s.ready)
}

// awaitSession returns the current session. If the guest is rebooting, it waits for the next.
func (s *Supervisor) awaitSession(ctx context.Context) (*agentclient.Session, error) {
	timeout := time.After(rebootTimeout)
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
			return nil, errdefs.New(api.CodeAgentUnreachable,
				"the agent in %s has not answered for %s", s.record().Name, rebootTimeout)
		}
	}
}

func noAgent(name string) *api.Error {
	return errdefs.New(api.CodeAgentUnreachable,
		"No agent answers in %s, so it cannot run commands", name).
		WithHint("Use its screen, or install the agent with `mirage prep %s` (vm_prep).", name)
}
