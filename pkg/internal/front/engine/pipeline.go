package engine

import (
	"context"
	"encoding/json"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// pipeline is the order of the steps that every call takes on the host that runs it.
type pipeline struct {
	gate     op.Gate
	recorder op.Recorder
}

// run classifies the error of any step, and records how the call has ended.
func (p pipeline) run(
	ctx context.Context, operation ops.Operation, call *ops.Call, args json.RawMessage,
) (op.Result, error) {
	intent := op.Intent{
		ID:       vm.NewID(),
		Op:       operation.Facts(),
		Client:   call.Client,
		Contents: operation.Contents(),
	}
	if call.Job != nil {
		intent.Job = call.Job.ID()
	}
	result, err := p.steps(ctx, operation, call, args, &intent)
	if call.Job != nil {
		intent.RanIn = call.Job.VM()
		if !call.Job.IsKept() {
			intent.Job = ""
		}
	}
	p.recorder.End(intent, result, err)
	if err != nil {
		return op.Result{}, errdefs.From(err)
	}
	return result, nil
}

// steps fills in the intent as far as the call gets.
func (p pipeline) steps(
	ctx context.Context, operation ops.Operation, call *ops.Call, args json.RawMessage, intent *op.Intent,
) (_ op.Result, err error) {
	defer panics.Recover(&err)

	// 1. Refuse an operation that the caller may never use, and learn what it may know of.
	call.Scope, err = p.gate.Admit(call.Client, operation)
	if err != nil {
		return op.Result{}, err
	}

	// 2. Check the arguments, and make a plan of them.
	resolved, err := operation.Resolve(ctx, call, args)
	if err != nil {
		return op.Result{}, err
	}
	intent.Args = resolved.Args
	intent.ShownArgs = resolved.ShownArgs
	intent.Needs = resolved.Needs

	// 3. Judge the plan, and hold the quota that it needs.
	call.Grant, err = p.gate.Authorize(ctx, *intent)
	if err != nil {
		return op.Result{}, err
	}
	if call.Grant.Release != nil {
		defer call.Grant.Release()
	}

	// 4. Put it in the audit trail, before anything has changed.
	if err := p.recorder.Begin(*intent); err != nil {
		return op.Result{}, err
	}

	// 5. Carry the plan out.
	return resolved.Run(ctx)
}
