// Package health ends the calls to a process that has stopped answering. A long call
// or a stream cannot have a short deadline, so a cheap probe runs beside it.
package health

import (
	"context"
	"sync"
	"time"
)

// Monitor probes one peer for as long as any call to it is under way, and costs
// nothing otherwise. Set its fields before the first call.
type Monitor struct {
	// Probe returns once the peer has answered or has gone. The calls to a peer that
	// has gone fail by themselves.
	Probe func()
	// Interval is the time between probes.
	Interval time.Duration
	// Timeout is how long a probe may go unanswered.
	Timeout time.Duration
	// Failure returns the error with which the calls then end.
	Failure func() error
	// ExpectsSilence, if set, reports whether the peer has a reason to be silent just now.
	ExpectsSilence func() bool

	mu      sync.Mutex
	calls   map[*call]struct{}
	running bool
}

type call struct {
	cancel context.CancelCauseFunc
	// fresh says that it began after the last tick. Such a call is spared for one tick, since
	// the peer may have woken in between.
	fresh bool
}

// Watch returns a context that ends, with the Failure as its cause, when the peer has
// been silent for too long. Call stop when the call is over.
func (m *Monitor) Watch(ctx context.Context) (watched context.Context, stop func()) {
	watched, cancel := context.WithCancelCause(ctx)
	c := &call{cancel: cancel, fresh: true}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls == nil {
		m.calls = map[*call]struct{}{}
	}
	m.calls[c] = struct{}{}
	if !m.running {
		m.running = true
		go m.run()
	}
	return watched, func() {
		cancel(nil)
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.calls, c)
	}
}

// Wait runs work that cannot be interrupted, and stops waiting for it when the peer has
// been silent for too long. The work then carries on alone, and its context says so.
func (m *Monitor) Wait(work func(context.Context) error) error {
	watched, stop := m.Watch(context.Background())
	defer stop()
	result := make(chan error, 1)
	go func() { result <- work(watched) }()
	select {
	case err := <-result:
		return err
	case <-watched.Done():
		return context.Cause(watched)
	}
}

func (m *Monitor) run() {
	ticker := time.NewTicker(m.Interval)
	defer ticker.Stop()
	for range ticker.C {
		if !m.keepRunning() {
			return
		}
		m.probe(ticker)
	}
}

func (m *Monitor) keepRunning() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running = len(m.calls) > 0
	return m.running
}

// probe returns when the peer has answered, however late. It counts ticks and does not
// read the clock, so that a host which slept does not take that for the peer's silence.
func (m *Monitor) probe(ticker *time.Ticker) {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		m.Probe()
	}()
	var silence time.Duration
	for {
		select {
		case <-answered:
			return
		case <-ticker.C:
		}
		silence += m.Interval
		if m.ExpectsSilence != nil && m.ExpectsSilence() {
			silence = 0
		}
		m.tick(silence >= m.Timeout)
	}
}

// tick ages the calls, and if the peer has timed out ends those that have waited a tick.
func (m *Monitor) tick(timedOut bool) {
	var failure error
	if timedOut {
		failure = m.Failure()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for c := range m.calls {
		if timedOut && !c.fresh {
			c.cancel(failure)
		}
		c.fresh = false
	}
}
