package op

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Needs is everything that a call will touch, in canonical form.
type Needs struct {
	// VMs are the existing VMs that it acts on or copies from.
	VMs []string `json:"vms,omitempty"`
	// AllVMs says that the work in Implies can reach any VM, as that of a setting does.
	AllVMs bool `json:"all_vms,omitempty"`
	// Targets has the ids of what the call names. The pipeline takes them from Call.Pins.
	Targets []Target `json:"targets,omitempty"`
	// Creates are the names that it gives to VMs.
	Creates []string `json:"creates,omitempty"`
	// Renames says that the one name in Creates replaces the one in VMs.
	Renames bool `json:"renames,omitempty"`
	// Reads and Writes are host paths.
	Reads  []string `json:"reads,omitempty"`
	Writes []string `json:"writes,omitempty"`
	// Implies are the operations whose work it does too, such as image_pull.
	Implies []string `json:"implies,omitempty"`
	// Requires are like Implies, but must be allowed in their own right.
	Requires []string `json:"requires,omitempty"`
	// Config is what the VM that it makes, starts or changes will have,
	// inherited network rules and mounts included.
	Config *vm.Config `json:"config,omitempty"`
	// Before is what that VM would have without the call's arguments: what a person
	// gave it, or set as the default. It is nil if the call cannot change that.
	Before *vm.Config `json:"before,omitempty"`
	// Risks are those that the gate cannot tell from the other fields.
	Risks []Risk `json:"risks,omitempty"`
	// Exposes says that it listens where other machines can connect.
	Exposes bool `json:"exposes,omitempty"`
}

// Intent is a call that is valid and resolved.
type Intent struct {
	// ID tells the call from all others.
	ID     string
	Op     Info
	Client Client
	Args   json.RawMessage
	Needs  Needs

	// concealed is nil unless the operation has Def.Conceal.
	concealed json.RawMessage
}

// ShownArgs returns the arguments as a person who is asked for approval sees them.
func (i Intent) ShownArgs() json.RawMessage {
	if i.concealed != nil {
		return i.concealed
	}
	return i.Args
}

// Scope is the part of the host that a caller knows of. The zero value is all of it.
type Scope struct {
	// Hides is nil when nothing is hidden.
	Hides func(name, owner string) bool
	// Network is the widest mode allowed, to which a default is narrowed. Empty
	// means any.
	Network api.NetworkMode
	// HidesSecret is nil when the caller may know of every secret.
	HidesSecret func(name string) bool
	// HidesPath is nil when the caller may know of every host path.
	HidesPath func(path string) bool
	// HidesCredentials says that mounts and copies leave out the host's credential files.
	HidesCredentials bool
	// KeepsHidden says that they also leave out what a person has hidden in any mount.
	KeepsHidden bool
	// Project is the host folder that the caller works in, if it has one.
	Project string
}

// SeesPath reports whether a call may look at a host path before it is authorized.
func (s Scope) SeesPath(path string) bool { return s.HidesPath == nil || !s.HidesPath(path) }

// Sees reports whether a VM exists for the caller. One that does not is left out
// of lists and suggestions, and is not found by name.
func (s Scope) Sees(name, owner string) bool { return s.Hides == nil || !s.Hides(name, owner) }

// Grant holds the terms on which a call is allowed.
type Grant struct {
	// TTL is the lifetime of new VMs that ask for none.
	TTL time.Duration
	// Approved says that a person has just granted the call.
	Approved bool
	// Release, if set, frees the quota that was held while the call ran.
	Release func()
}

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

// Pipeline is the Caller that does the work itself.
type Pipeline[H any] struct {
	Host       H
	Operations []Operation[H]
	// Gate and Recorder may be nil.
	Gate     Gate
	Recorder Recorder
}

// Call runs one request. Every error that it returns is an *api.Error.
func (p *Pipeline[H]) Call(ctx context.Context, req Request) (Result, error) {
	result, err := p.call(ctx, req)
	if err != nil {
		return Result{}, errdefs.From(err)
	}
	return result, nil
}

func (p *Pipeline[H]) call(ctx context.Context, req Request) (result Result, err error) {
	operation, err := p.find(req.Op)
	if err != nil {
		return Result{}, err
	}
	call := &Call[H]{Host: p.Host, Client: req.Client, Streams: req.Streams}
	intent := Intent{ID: vm.NewID(), Op: operation.Describe(), Client: req.Client}
	if p.Recorder != nil {
		defer func() { p.Recorder.End(intent, result, err) }()
	}
	defer panics.Recover(&err) // runs first, so that the trail has the failure
	if p.Gate != nil {
		if call.Scope, err = p.Gate.Admit(req.Client, operation); err != nil {
			return Result{}, err
		}
	}
	ready, err := operation.prepare(ctx, call, req.Args)
	if err != nil {
		return Result{}, err
	}
	intent.Args, intent.concealed, intent.Needs = ready.args, ready.concealed, ready.needs
	if p.Gate != nil {
		if call.Grant, err = p.Gate.Authorize(ctx, intent); err != nil {
			return Result{}, err
		}
		if call.Grant.Release != nil {
			defer call.Grant.Release()
		}
	}
	if p.Recorder != nil {
		if err := p.Recorder.Begin(intent); err != nil {
			return Result{}, err
		}
	}
	return ready.run(ctx)
}

func (p *Pipeline[H]) find(name string) (Operation[H], error) {
	var names []string
	for _, operation := range p.Operations {
		if operation.Describe().Name == name {
			return operation, nil
		}
		names = append(names, operation.Describe().Name)
	}
	return nil, errdefs.New(api.CodeNotFound, "there is no operation %.80q", name).
		WithHint("%sSee the list of tools.", suggest.Name(name, names))
}
