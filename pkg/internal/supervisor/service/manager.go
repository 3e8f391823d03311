// Package service runs the services of one VM, from its supervisor.
//
// A run of a service is a command in the guest. Its id is chosen, and is part of what Save
// returns, before the guest hears of it. The agent starts an id only once, and lets a later
// host return to it. So whatever moment a memory was saved at, the next supervisor repeats the
// request, and there is exactly one process.
//
// The Manager holds what is wanted. Each service has a unit, whose goroutine works towards that:
// unit.go decides what comes next, and run.go follows one run.
package service

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Options are what a Manager is made of.
type Options struct {
	LogDir string
	// Saved are the services in the memory that the machine has started from.
	Saved []vm.SavedService
	// Report is told the status of all services after each change. Calls never overlap.
	Report func([]vm.ServiceStatus)
	Timing Timing
}

// Manager runs a VM's services. It does nothing until it has had both Apply and Connect.
type Manager struct {
	// life ends with the VM.
	life    context.Context
	options Options
	log     *sharedLog
	running sync.WaitGroup
	// reporting keeps an older status from being reported after a newer one.
	reporting sync.Mutex

	// mu guards the fields below, and those of each unit.
	mu sync.Mutex
	// changed is closed, and replaced, whenever one of those changes.
	changed chan struct{}
	units   map[string]*unit
	guest   *guest
	// applied is set by the first Apply. Until then nobody knows which services are wanted.
	applied, paused, shuttingDown bool
}

// guest is one session with the agent.
type guest struct {
	client *agentclient.Client

	// preparing guards generation, which is nil until the session is ready for services.
	preparing  sync.Mutex
	generation *wire.Generation
}

// prepare is left to the first service, so that a VM without any pays nothing at its start.
func (g *guest) prepare(ctx context.Context) (wire.Generation, error) {
	g.preparing.Lock()
	defer g.preparing.Unlock()
	if g.generation == nil {
		generation, err := g.client.PrepareServices(ctx)
		if err != nil {
			return wire.Generation{}, err
		}
		g.generation = &generation
	}
	return *g.generation, nil
}

// NewManager returns a manager that works until life ends. The caller then calls Wait.
func NewManager(life context.Context, options Options) *Manager {
	m := &Manager{
		life:    life,
		options: options,
		log:     &sharedLog{file: vmlog.NewWriter(options.LogDir, vmlog.Services)},
		changed: make(chan struct{}),
		units:   map[string]*unit{},
	}
	m.update(func() {
		for _, saved := range options.Saved {
			if vm.CheckName(saved.Name) == nil && m.units[saved.Name] == nil {
				m.addUnit(saved)
			}
		}
	})
	return m
}

// Apply makes the services of config the wanted ones. It returns once the runs that they
// replace have ended, unless the guest is out of reach.
func (m *Manager) Apply(config vm.Config) {
	m.update(func() {
		m.applied = true
		for _, u := range m.units {
			u.wanted = nil
		}
		for _, service := range config.Services {
			if vm.CheckName(service.Name) != nil {
				continue // The name becomes that of a file.
			}
			if m.units[service.Name] == nil {
				m.addUnit(notStarted(service.Name))
			}
			m.units[service.Name].wanted = specOf(service, config)
		}
	})
	m.awaitStops(func() bool { return !m.reachable() })
}

// Connect hands over a session with a guest that is ready for commands, or nil when that has ended.
func (m *Manager) Connect(client *agentclient.Client) {
	m.update(func() {
		m.guest = nil
		if client != nil {
			m.guest = &guest{client: client}
		}
	})
}

// SetPaused puts off starts and stops while the guest does not run.
func (m *Manager) SetPaused(paused bool) { m.update(func() { m.paused = paused }) }

// ShutDown stops all services for good. It returns once they have ended, or after Timing.StopTimeout.
func (m *Manager) ShutDown() {
	m.update(func() { m.shuttingDown = true })
	m.awaitStops(func() bool { return false })
}

// awaitStops waits for the runs that are no longer wanted. It calls giveUp under the lock.
func (m *Manager) awaitStops(giveUp func() bool) {
	ctx, cancel := context.WithTimeout(m.life, m.options.Timing.StopTimeout())
	defer cancel()
	m.await(ctx, func() bool {
		return giveUp() || !slices.ContainsFunc(m.sortedUnits(), (*unit).mustStop)
	})
}

// Save returns what Options.Saved takes. The guest must be halted, or have ended.
func (m *Manager) Save() []vm.SavedService {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []vm.SavedService
	for _, u := range m.sortedUnits() {
		saved := u.state
		if u.follower != nil {
			position := u.follower.Position()
			saved.Output = position.Output
			saved.Lost = position.Lost
		}
		all = append(all, saved)
	}
	return all
}

// Wait returns when the manager has ended. cutOff says that the services have ended with the
// VM, and are not in a saved memory.
func (m *Manager) Wait(cutOff bool) {
	m.running.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, u := range m.units {
		if cutOff && u.state.Run != "" {
			u.log.event("ended with its VM")
		}
		u.log.close()
	}
	_ = m.log.file.Close()
}

// report passes on the present status.
func (m *Manager) report() {
	m.reporting.Lock()
	defer m.reporting.Unlock()
	var statuses []vm.ServiceStatus
	for _, saved := range m.Save() {
		statuses = append(statuses, saved.ServiceStatus)
	}
	m.options.Report(statuses)
}

// reachable and sortedUnits need the lock.

func (m *Manager) reachable() bool { return m.applied && m.guest != nil && !m.paused }

func (m *Manager) sortedUnits() []*unit {
	var units []*unit
	for _, name := range slices.Sorted(maps.Keys(m.units)) {
		units = append(units, m.units[name])
	}
	return units
}

// update makes a change under the lock, and wakes all who wait for one.
func (m *Manager) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.changed)
	m.changed = make(chan struct{})
}

// await waits until done, which it calls under the lock, is true. It returns false if ctx ends first.
func (m *Manager) await(ctx context.Context, done func() bool) bool {
	for ctx.Err() == nil {
		m.mu.Lock()
		isDone := done()
		changed := m.changed
		m.mu.Unlock()
		if isDone {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}
