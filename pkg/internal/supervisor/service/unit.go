package service

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// retryDelay limits what a guest that breaks every stream costs the host.
const retryDelay = 200 * time.Millisecond

// unit is one service. Its manager's lock guards the last three fields.
type unit struct {
	manager *Manager
	name    string
	log     *serviceLog

	// wanted is nil for a service that has been removed.
	wanted *spec
	state  vm.SavedService
	// follower is set while state.Run is.
	follower *agentclient.Follower
}

func notStarted(name string) vm.SavedService {
	status := vm.ServiceStatus{Name: name, State: api.ServiceStarting, Since: time.Now().UTC()}
	return vm.SavedService{ServiceStatus: status}
}

// addUnit needs the lock.
func (m *Manager) addUnit(saved vm.SavedService) {
	file := vmlog.NewWriter(m.options.LogDir, vmlog.Service(saved.Name))
	u := &unit{
		manager: m,
		name:    saved.Name,
		log:     &serviceLog{name: saved.Name, shared: m.log, file: file},
		state:   saved,
	}
	if saved.Run != "" {
		u.log.event("carries on from a saved memory")
		u.newFollower()
	}
	m.units[u.name] = u
	if m.life.Err() == nil {
		m.running.Go(u.work)
	}
}

// work returns when the service has been removed, or the VM has ended.
func (u *unit) work() {
	m := u.manager
	for m.life.Err() == nil {
		var hasRun, isRemoved bool
		m.update(func() {
			hasRun = u.state.Run != ""
			isRemoved = m.applied && u.wanted == nil && !hasRun
			if isRemoved {
				delete(m.units, u.name)
			}
		})
		switch {
		case isRemoved:
			u.log.close()
			m.report()
			return
		case hasRun:
			u.follow()
		default:
			u.startWhenDue()
		}
	}
}

// awaitGuest waits for a guest that runs, and is ready for services. It returns nil if ctx ends.
func (u *unit) awaitGuest(ctx context.Context) (*guest, wire.Generation) {
	m := u.manager
	var current *guest
	for m.await(ctx, func() bool { current = m.guest; return m.reachable() }) {
		if generation, err := current.prepare(ctx); err == nil {
			return current, generation
		}
		_ = sleep.For(ctx, retryDelay)
	}
	return nil, wire.Generation{}
}

// startWhenDue begins a run if one is due. Otherwise it waits until that may have changed.
func (u *unit) startWhenDue() {
	m := u.manager
	current, generation := u.awaitGuest(m.life)
	if current == nil {
		return
	}
	var wanted *spec
	var begins bool
	var pause time.Duration
	m.update(func() {
		wanted = u.wanted
		if wanted == nil || m.shuttingDown || m.guest != current {
			return
		}
		if u.state.Digest != wanted.digest || u.state.Boot != generation.Boot {
			u.state = notStarted(u.name)
		}
		pause = u.pauseLeft()
		begins = pause <= 0 && u.state.State != api.ServiceExited
		if begins {
			u.begin(generation)
		}
	})
	if begins {
		m.report()
		return
	}

	ctx := m.life
	if pause > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pause)
		defer cancel()
	}
	m.await(ctx, func() bool { return u.wanted == nil || u.wanted != wanted || m.guest != current })
}

// The methods from here on need the lock.

// pauseLeft returns how long a service that has failed must still wait.
func (u *unit) pauseLeft() time.Duration {
	waited := time.Since(u.state.Since)
	// A clock that has been set back must not lengthen the pause.
	if u.state.State != api.ServiceRestarting || waited < 0 {
		return 0
	}
	return u.manager.options.Timing.pauseAfter(u.state.Failures) - waited
}

// begin gives the service a new run, which follow then sends to the guest.
func (u *unit) begin(generation wire.Generation) {
	if u.state.State == api.ServiceRestarting {
		u.state.Restarts++
		u.log.event(fmt.Sprintf("started again (restart %d)", u.state.Restarts))
	} else {
		u.log.event("started")
	}
	u.setState(api.ServiceRunning)
	u.state.Digest = u.wanted.digest
	u.state.StopSignal = string(u.wanted.stopSignal)
	u.state.Boot = generation.Boot
	u.state.Agent = generation.Agent
	u.state.Run = "service-" + rand.Text()
	u.newFollower()
}

func (u *unit) newFollower() {
	at := agentclient.Position{Output: u.state.Output, Lost: u.state.Lost, InputEnded: true}
	u.follower = agentclient.NewFollower(u.state.Run, at, u.log, u.log)
}

// mustStop reports whether the service has a run that is not wanted. A stop that has begun is
// carried through, also by the supervisor of a memory that was saved meanwhile.
func (u *unit) mustStop() bool {
	if u.state.Run == "" || !u.manager.applied {
		return false
	}
	isOutdated := u.wanted == nil || u.wanted.digest != u.state.Digest
	return isOutdated || u.manager.shuttingDown || u.state.State == api.ServiceStopping
}

// end notes how the run has ended, and what follows from that.
func (u *unit) end(exit api.ServiceExit) {
	timing := u.manager.options.Timing
	text := fmt.Sprintf("exited with status %d", exit.Code)
	if exit.Reason != "" {
		text += ": " + exit.Reason
	}
	switch {
	case u.mustStop():
		u.setState(api.ServiceStopped)
	case exit.Code == 0:
		u.setState(api.ServiceExited)
	default:
		if time.Since(u.state.Since) >= timing.GoodRun {
			u.state.Failures = 0
		}
		u.state.Failures++
		u.setState(api.ServiceRestarting)
		text += fmt.Sprintf("; the next start is in %s", timing.pauseAfter(u.state.Failures))
	}
	u.log.event(text)
	u.state.LastExit = &exit
	u.state.Run = ""
	u.state.Output = 0
	u.state.Lost = 0
	u.follower = nil
}

func (u *unit) setState(state api.ServiceState) {
	u.state.State = state
	u.state.Since = time.Now().UTC()
}
