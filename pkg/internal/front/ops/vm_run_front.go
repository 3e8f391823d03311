package ops

import (
	"context"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// In a fleet, the copies of a run use the front's files, unless the caller has named the host.
// The host runs its usual steps, and at each copy asks the front to make it.

func relayRun(ctx context.Context, r Relay, args api.RunArgs) (op.Result, error) {
	if args.Workspace != "" {
		return op.Result{}, refuseInFleet()
	}
	if len(args.Ports) > 0 {
		return op.Result{}, refusePortsInFleet()
	}
	// The host cannot check this, since it will see a caller with streams.
	if err := checkHold(args, r.Request.Streams); err != nil {
		return op.Result{}, err
	}
	command := api.ExecArgs{CommandArgs: args.CommandArgs}
	hasCopies := len(args.CopyIn)+len(args.CopyOut) > 0
	if hasCopies && r.Request.Host == "" {
		return relayRunWithCopies(ctx, r, command)
	}
	result, err := relayCommand(ctx, r, r.Host, command, commandOfRun)
	if err != nil {
		return op.Result{}, err
	}
	return op.NewResult(result)
}

func commandOfRun(result *api.RunResult) *api.CommandResult { return &result.CommandResult }

// frontCopiesPlan is what the front's gate judges of a run.
type frontCopiesPlan struct {
	op.Needs
	copies runCopies
}

func relayRunWithCopies(ctx context.Context, r Relay, command api.ExecArgs) (op.Result, error) {
	resolve := func(_ context.Context, c *Call, args *api.RunArgs) (plan frontCopiesPlan, err error) {
		plan.copies, err = planRunCopies(c, &plan.Needs, *args)
		return plan, err
	}
	run := func(ctx context.Context, c *Call, plan frontCopiesPlan) (api.RunResult, error) {
		if err := plan.copies.check(c); err != nil {
			return api.RunResult{}, err
		}
		r.Request.FrontFiles = true
		host := r.Host.WithCopier(copierOf(c, plan.copies.all()))
		return relayCommand(ctx, r, host, command, commandOfRun)
	}
	return runFrontHalf(ctx, r, resolve, run)
}

// copierOf makes each of the planned copies once and in order, whatever the host asks for.
func copierOf(c *Call, copies []runCopy) op.Copier {
	var mu sync.Mutex
	next := 0
	return func(ctx context.Context, agent op.Tunnel, index int) (op.CopyOutcome, error) {
		mu.Lock()
		defer mu.Unlock()
		if index != next || next == len(copies) {
			const format = "the host asked for copy %d out of turn"
			return op.CopyOutcome{}, errdefs.New(api.CodeDenied, format, index)
		}
		next++
		return copies[index].here.run(ctx, c, agentThrough(agent))
	}
}
