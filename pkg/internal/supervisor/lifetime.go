package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// activity knows when the VM was last used from outside.
type activity struct {
	mu    sync.Mutex
	users int
	last  time.Time
}

// begin marks the VM as in use until end is called.
func (a *activity) begin() { a.add(1) }

func (a *activity) end() { a.add(-1) }

// touch restarts the idle time.
func (a *activity) touch() { a.add(0) }

func (a *activity) add(users int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.users += users
	a.last = time.Now()
}

func (a *activity) idleFor() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.users > 0 || a.last.IsZero() {
		return 0
	}
	return time.Since(a.last)
}

// watchLifetime enforces expiry, the lease and the idle limit, and corrects the guest's
// clock after the host has slept. It looks at the wall clock each second, since
// timers stand still while the host sleeps.
func (s *Supervisor) watchLifetime() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	previous := time.Now()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		record := s.record()
		idleLimit := time.Duration(record.Lifetime.IdleSeconds) * time.Second
		switch {
		case s.homeIsDeleted():
			s.end(ending{crashed: true, reason: "its folder was deleted"})
		case record.Lifetime.Expired():
			s.expire()
		case record.Lifetime.Lease.RanOut():
			s.endLease(record.Lifetime.Lease.End)
		case idleLimit > 0 && record.Role == store.Kept && s.activity.idleFor() > idleLimit:
			if err := s.suspend(s.life, fmt.Sprintf("it was idle for %s", idleLimit)); err != nil {
				s.log.Warn("could not suspend the idle VM", zap.Error(err))
			}
		case clockJumped(previous, now):
			s.log.Info("the host's clock jumped")
			if err := s.runTransition(s.life, s.refresh); err != nil {
				s.log.Warn("could not set the guest's clock", zap.Error(err))
			}
		}
		previous = now
	}
}

// endLease suspends or stops the VM. A lease that deletes it counts as its expiry.
func (s *Supervisor) endLease(end api.LeaseEnd) {
	const reason = "its lease ran out"
	switch end {
	case api.LeaseSuspends:
		err := s.suspend(s.life, reason)
		if err == nil {
			return
		}
		// The VM must not run on for ever, and a stop keeps its disk.
		s.log.Warn("could not suspend the VM at the end of its lease", zap.Error(err))
		fallthrough
	case api.LeaseStops:
		s.shutDownOrCut(ending{reason: reason})
	case api.LeaseDeletes:
	}
}

// homeIsDeleted reports whether the home has been deleted, as a move to another file system
// does. No front could find the VM any more, and its disk has gone.
func (s *Supervisor) homeIsDeleted() bool {
	_, err := os.Stat(s.launch.Dir)
	return errors.Is(err, fs.ErrNotExist)
}

// clockJumped reports whether the wall clock has gone back, or forward by much more than a
// tick. Then the host has slept, or its clock was set.
func clockJumped(previous, now time.Time) bool {
	// Round(0) drops the monotonic reading, which shows neither.
	wall := now.Round(0).Sub(previous.Round(0))
	return wall < 0 || wall > 3*time.Second
}
