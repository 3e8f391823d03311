package store

import (
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// Lifetime says when a VM starts and ends by itself. Clones do not inherit it.
type Lifetime struct {
	TTLSeconds int `json:"ttl_s,omitempty"`
	// Expires is set from TTLSeconds when the VM is first ready.
	Expires time.Time `json:"expires,omitzero"`
	// Unstarted is when an agent's VM began to wait for its start, until Expires is set.
	// Without it, a VM that is never started would outlive its profile's limit.
	Unstarted   time.Time `json:"unstarted,omitzero"`
	IdleSeconds int       `json:"idle_s,omitempty"`
	Autostart   bool      `json:"autostart,omitempty"`
	Lease       Lease     `json:"lease,omitzero" since:"1"`
}

// Lease is how long a VM may run at a stretch: see api.LeaseArgs.
type Lease struct {
	Seconds int          `json:"seconds"`
	End     api.LeaseEnd `json:"end"`
	// Until is zero while the VM is stopped or suspended.
	Until time.Time `json:"until,omitzero"`
}

// Begin counts the lease, if there is one, from now.
func (l *Lease) Begin() {
	if l.Seconds > 0 {
		l.Until = time.Now().UTC().Add(time.Duration(l.Seconds) * time.Second)
	}
}

// RanOut reports whether the lease has begun and is over.
func (l *Lease) RanOut() bool { return !l.Until.IsZero() && time.Now().After(l.Until) }

// minStartTimeout is how long a VM with a short time to live may wait for its first start.
const minStartTimeout = time.Hour

// Deadline is when the VM goes to the trash, and zero for one that stays.
func (l Lifetime) Deadline() time.Time {
	end := l.EndOfTTL()
	leaseDeletes := l.Lease.End == api.LeaseDeletes && !l.Lease.Until.IsZero()
	if leaseDeletes && (end.IsZero() || l.Lease.Until.Before(end)) {
		return l.Lease.Until
	}
	return end
}

// EndOfTTL is the deadline that the time to live alone sets.
func (l Lifetime) EndOfTTL() time.Time {
	if l.Unstarted.IsZero() {
		return l.Expires
	}
	return l.Unstarted.Add(max(time.Duration(l.TTLSeconds)*time.Second, minStartTimeout))
}

// Expired reports whether the VM's time is up.
func (l Lifetime) Expired() bool { return !l.Deadline().IsZero() && time.Now().After(l.Deadline()) }

// beginWaitForStart sets Unstarted for an agent's VM that is new or back from the trash.
func (r *Record) beginWaitForStart() {
	if r.Owner != "" {
		r.Lifetime.Unstarted = time.Now().UTC()
	}
}

// clearSpentTimes drops the times that no longer count in the record's state.
func (r *Record) clearSpentTimes() {
	if r.Lifetime.TTLSeconds == 0 || !r.Lifetime.Expires.IsZero() {
		r.Lifetime.Unstarted = time.Time{}
	}
	// The lease of a VM that has crashed still runs out, so that nothing is left of it.
	switch r.Status.State {
	case api.StateStopped, api.StateSuspended, api.StateStarting:
		r.Lifetime.Lease.Until = time.Time{}
	default:
	}
}
