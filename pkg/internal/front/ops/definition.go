package ops

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Operation is a definition without its types, as the engine runs it.
type Operation interface {
	op.Description
	// Resolve checks the arguments and makes the plan.
	Resolve(ctx context.Context, c *Call, args json.RawMessage) (Resolved, error)
	// Relay makes the call on another host of a fleet.
	Relay(ctx context.Context, r Relay) (op.Result, error)
}

// Resolved is a call that has a plan, but has not been allowed yet.
type Resolved struct {
	// Args and ShownArgs are as in op.Intent.
	Args, ShownArgs json.RawMessage
	Needs           op.Needs
	// Run carries out the plan.
	Run func(context.Context) (op.Result, error)
}

// definition says everything about one operation.
type definition[Args any, P op.Plan, Out any] struct {
	facts op.Facts
	// resolve looks up each name once, and returns all that run will need. It also makes the
	// names and host paths in the arguments canonical, for approvals and the audit trail.
	resolve func(context.Context, *Call, *Args) (P, error)
	// run blocks until the work is done or the context ends. It looks nothing up by name,
	// since a name may have passed to something else after the gate judged the plan.
	run func(context.Context, *Call, P) (Out, error)

	// changes is set for an operation that runs a command or changes files in an existing guest,
	// which takes a checkpoint first if it has them on. Its result embeds api.Undoable.
	changes func(P) guestChange
	// conceal, if set, takes a password out of the arguments that a person is shown.
	conceal func(Args) Args
	// fleetView is set if a fleet needs more of a call than its route and its VM.
	fleetView func(Args) op.FleetView
	// relay is set if a part of the call belongs on the front of a fleet.
	relay func(context.Context, Relay, Args) (op.Result, error)

	// Description is derived from facts and from the types.
	op.Description
}

// described completes a definition.
func (d *definition[Args, P, Out]) described() Operation {
	d.Description = op.Describe[Args, Out](d.facts)
	return d
}

// registered has every operation, by name. It is complete once the package is initialized.
var registered = map[string]Operation{}

// register adds an operation. Its name ties the definition to the types in pkg/api.
func register[Args any, P op.Plan, Out any](
	name api.Operation[Args, Out], d *definition[Args, P, Out],
) {
	if registered[name.Name()] != nil {
		panic("ops: " + name.Name() + " is defined twice")
	}
	d.facts.Name = name.Name()
	registered[name.Name()] = d.described()
}

// Catalog describes every operation, in order of name.
func Catalog() op.Catalog {
	var catalog op.Catalog
	for _, name := range slices.Sorted(maps.Keys(registered)) {
		catalog = append(catalog, registered[name])
	}
	return catalog
}

// Find returns the operation that has a name.
func Find(name string) (Operation, error) {
	if operation := registered[name]; operation != nil {
		return operation, nil
	}
	_, err := Catalog().Find(name) // it suggests a name
	return nil, err
}

func (d *definition[Args, P, Out]) FleetView(encoded json.RawMessage) (op.FleetView, error) {
	if d.fleetView == nil {
		return op.FleetView{}, nil
	}
	args, err := op.Decode[Args](d, encoded)
	if err != nil {
		return op.FleetView{}, err
	}
	return d.fleetView(args), nil
}

func (d *definition[Args, P, Out]) Relay(ctx context.Context, r Relay) (op.Result, error) {
	if d.relay == nil {
		return r.Host.Call(ctx, r.Request)
	}
	// The front must read the arguments exactly as the host will, or the host would do the
	// front's half with its own files.
	args, err := op.Decode[Args](d, r.Request.Args)
	if err != nil {
		return op.Result{}, err
	}
	r.facts = d.facts
	return d.relay(ctx, r, args)
}

func (d *definition[Args, P, Out]) Resolve(
	ctx context.Context, c *Call, encoded json.RawMessage,
) (Resolved, error) {
	args, err := op.Decode[Args](d, encoded)
	if err != nil {
		return Resolved{}, err
	}
	plan, err := d.resolve(ctx, c, &args)
	if err != nil {
		return Resolved{}, err
	}

	resolved := Resolved{Needs: plan.Judged()}
	resolved.Needs.Unresolved = c.unresolved
	if c.Streams.HasInput() && !c.Client.IsPerson() {
		resolved.Needs.Marks.OpenStdin = true
	}
	needVolumeUsers(c, &resolved.Needs)
	if d.changes != nil {
		c.checkpoint = planCheckpoint(&resolved.Needs, d.changes(plan))
	}
	resolved.Args, err = encodeArgs(args, resolved.Needs.Marks)
	if err != nil {
		return Resolved{}, err
	}
	resolved.ShownArgs = resolved.Args
	if d.conceal != nil {
		resolved.ShownArgs, err = encodeArgs(d.conceal(args), resolved.Needs.Marks)
		if err != nil {
			return Resolved{}, err
		}
	}
	resolved.Run = func(ctx context.Context) (op.Result, error) {
		out, err := d.run(ctx, c, plan)
		out, err = nameCheckpoint(c.checkpoint, out, err)
		if err != nil {
			return op.Result{}, err
		}
		return op.NewResult(out)
	}
	return resolved, nil
}

// encodeArgs returns the arguments and the marks as one JSON object.
func encodeArgs[Args any](args Args, marks op.Marks) (json.RawMessage, error) {
	encoded, err := json.Marshal(args)
	if err != nil || marks == (op.Marks{}) {
		return encoded, err
	}
	return op.EditObject(encoded, func(members op.Members) {
		// Decoding into a map adds to the members that it has.
		_ = json.Unmarshal(op.Encode(marks), &members)
	}), nil
}
