package op

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/near"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Needs is everything that a call will touch, in canonical form.
type Needs struct {
	// VMs are the existing VMs that it acts on or copies from.
	VMs []string `json:"vms,omitempty"`
	// Creates are the names that it gives to VMs.
	Creates []string `json:"creates,omitempty"`
	// Reads and Writes are host paths.
	Reads  []string `json:"reads,omitempty"`
	Writes []string `json:"writes,omitempty"`
	// Implies are the operations whose work it does too, such as image_pull.
	Implies []string `json:"implies,omitempty"`
	// Config is what the VM that it makes, starts or changes will have,
	// inherited network rules and mounts included.
	Config *vm.Config `json:"config,omitempty"`
}

// Intent is a call that is valid and resolved.
type Intent struct {
	Op     Info
	Client Client
	Args   json.RawMessage
	Needs  Needs
}

// Grant holds the terms on which a call is allowed.
type Grant struct {
	// TTL is the lifetime of new VMs that ask for none.
	TTL time.Duration
}

// Gate decides whether a call may run.
type Gate interface {
	Authorize(ctx context.Context, intent Intent) (Grant, error)
}

// Recorder keeps the audit trail.
type Recorder interface {
	// Begin notes a call that is about to run. If it fails, the call does not.
	Begin(intent Intent) error
	// End notes how a call went. A refused call has an End and no Begin.
	End(intent Intent, outcome error)
}

// Pipeline is the Caller that does the work itself.
type Pipeline[H any] struct {
	Host       H
	Operations []Operation[H]
	// Gate and Recorder may be nil.
	Gate     Gate
	Recorder Recorder
}

// Call runs one request. Every error that it returns is an *errdefs.Error.
func (p *Pipeline[H]) Call(ctx context.Context, req Request) (Result, error) {
	result, err := p.call(ctx, req)
	if err != nil {
		return Result{}, errdefs.From(err)
	}
	return result, nil
}

func (p *Pipeline[H]) call(ctx context.Context, req Request) (_ Result, err error) {
	operation, err := p.find(req.Op)
	if err != nil {
		return Result{}, err
	}
	call := &Call[H]{Host: p.Host, Client: req.Client, Streams: req.Streams}
	ready, err := operation.prepare(ctx, call, req.Args)
	if err != nil {
		return Result{}, err
	}
	intent := Intent{Op: operation.Describe(), Client: req.Client, Args: ready.args, Needs: ready.needs}
	if p.Recorder != nil {
		defer func() { p.Recorder.End(intent, err) }()
	}
	if p.Gate != nil {
		if call.Grant, err = p.Gate.Authorize(ctx, intent); err != nil {
			return Result{}, err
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
	return nil, errdefs.New(errdefs.NotFound, "there is no operation %.80q", name).
		WithHint("%sSee the list of tools.", near.Suggest(name, names))
}
