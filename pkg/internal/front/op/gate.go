package op

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// Intent is a call that is valid and resolved, as the gate and the audit trail see it.
type Intent struct {
	// ID tells the call from all others.
	ID     string
	Op     Facts
	Client Client
	// Args are the arguments with their defaults, and with canonical names and paths.
	Args json.RawMessage
	// ShownArgs are those that a person who is asked for approval sees. They differ from
	// Args only by leaving out a password.
	ShownArgs json.RawMessage
	// Contents says what each text in Args is.
	Contents Contents
	Needs    Needs
	// Job is the id under which the call can be followed, if it becomes a job.
	Job string `json:"-"`
	// RanIn is the name of the VM that its command has run in. That of a run is not in Needs.
	RanIn string `json:"-"`
}

// Effect is the most that this call can do.
func (i Intent) Effect() Effect {
	if i.Needs.ActsInGuest {
		return Change
	}
	return i.Op.Effect
}

// Reach is what this call gets from its VMs.
func (i Intent) Reach() Reach {
	if i.Needs.ActsInGuest {
		return UsesGuest
	}
	return i.Op.Reach
}

// ErrGoesOn is in the error of a call that has stopped following its job, which has not ended.
var ErrGoesOn = errors.New("goes on as a job")

// Gate decides whether a call may run.
type Gate interface {
	// Admit comes before the arguments are read, so that a caller learns nothing
	// from an operation that it may never use.
	Admit(client Client, operation Description) (Scope, error)
	Authorize(ctx context.Context, intent Intent) (Grant, error)
}

// Recorder keeps the audit trail.
type Recorder interface {
	// Begin notes a call that is about to run. If it fails, the call does not.
	Begin(intent Intent) error
	// End notes how a call went. A refused call has an End and no Begin.
	End(intent Intent, result Result, outcome error)
}

// Scope is the part of the host that a caller knows of. The zero value is all of it.
type Scope struct {
	// Hides is nil when no VM is hidden.
	Hides func(name, owner string) bool
	// HidesVolume is nil when the caller may know of every owner's volumes.
	HidesVolume func(owner string) bool
	// Network is the widest mode allowed, to which a default is narrowed. Empty
	// means any.
	Network api.NetworkMode
	// HidesSecret is nil when the caller may know of every secret.
	HidesSecret func(name string) bool
	// Outside has the host paths of which the caller may learn nothing at all.
	Outside Outside
	// HidesPath is nil when the caller may read every host path.
	HidesPath func(path string) bool
	// AllowsWorkspace, if set, reports whether the caller may have a host path as a
	// workspace. That can be so although HidesPath hides it.
	AllowsWorkspace func(path string) bool
	// HidesCredentials says that mounts and copies leave out the host's credential files.
	HidesCredentials bool
	// KeepsHidden says that they also leave out what a person has hidden in any mount.
	KeepsHidden bool
	// Project is the host folder that the caller works in, if it has one.
	Project string
}

// SeesPath reports whether a call may look at a host path before it is authorized.
func (s Scope) SeesPath(path string) bool {
	return s.ReadsPath(path) || (s.AllowsWorkspace != nil && s.AllowsWorkspace(path))
}

// ReadsPath reports whether the caller may read a host path, and not only as a workspace.
func (s Scope) ReadsPath(path string) bool { return s.HidesPath == nil || !s.HidesPath(path) }

// Sees reports whether a VM exists for the caller. One that does not is left out
// of lists and suggestions, and is not found by name.
func (s Scope) Sees(name, owner string) bool { return s.Hides == nil || !s.Hides(name, owner) }

// SeesVolume is Sees for a named volume.
func (s Scope) SeesVolume(owner string) bool { return s.HidesVolume == nil || !s.HidesVolume(owner) }

// Grant holds the terms on which a call is allowed.
type Grant struct {
	// TTL is the lifetime of new VMs that ask for none, and the longest that they may ask for.
	TTL time.Duration
	// Approved says that a person has just granted the call.
	Approved bool
	// Release, if set, frees the quota that was held while the call ran. It can be called twice.
	Release func()
}
