package ops

import (
	"context"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// In a fleet, a forward listens on the front. No supervisor runs there, so each forward is
// a job, whose command is the forward as `mirage forward` spells it.

func relayForward(ctx context.Context, r Relay, _ api.ForwardArgs) (op.Result, error) {
	run := func(ctx context.Context, c *Call, plan plainPlan[api.ForwardArgs]) (api.ForwardResult, error) {
		return forwardOnFront(ctx, c, r.agentOf(plan.args.Name), plan.args)
	}
	return runFrontHalf(ctx, r, resolveForwardOnFront, run)
}

func resolveForwardOnFront(
	_ context.Context, _ *Call, args *api.ForwardArgs,
) (plainPlan[api.ForwardArgs], error) {
	exposes, err := completeForward(args)
	if err != nil {
		return plainPlan[api.ForwardArgs]{}, err
	}
	plan := plainPlan[api.ForwardArgs]{args: *args}
	plan.VMs = []string{args.Name}
	if exposes {
		needExposure(&plan.Needs, *args)
	}
	return plan, nil
}

func forwardOnFront(
	ctx context.Context, c *Call, agent *agentclient.Client, args api.ForwardArgs,
) (api.ForwardResult, error) {
	isNamed := namedBy(args)
	var kept []vm.Forward
	removed := false
	for _, running := range forwardJobs(c, args.Name) {
		if args.Action != api.RemoveForward || !isNamed(running.forward) {
			kept = append(kept, running.forward)
			continue
		}
		if _, err := c.Jobs.Folder.Cancel(ctx, running.id); err != nil {
			return api.ForwardResult{}, err
		}
		removed = true
	}

	result := api.ForwardResult{Name: args.Name, Forwards: describeForwards(kept)}
	existing := slices.IndexFunc(kept, isNamed)
	switch {
	case args.Action == api.RemoveForward && !removed:
		return result, errdefs.New(api.CodeNotFound, "%s has no such forward from this machine", args.Name)
	case args.Action != api.AddForward:
		return result, nil
	case existing >= 0:
		result.HostPort = kept[existing].HostPort
		result.Address = kept[existing].Address()
		return result, nil
	}
	return result, serveForward(ctx, c, agent, args, result)
}

// forwardJob is a forward that listens on this machine.
type forwardJob struct {
	id      string
	forward vm.Forward
}

func forwardJobs(c *Call, vmName string) []forwardJob {
	var jobs []forwardJob
	for _, record := range c.Jobs.Folder.List() {
		isRunning := record.Op == api.VMForward.Name() && record.State == api.JobRunning
		if !isRunning || !strings.EqualFold(record.VM, vmName) || !c.Scope.Sees(record.VM, record.Owner) {
			continue
		}
		if f, err := forward.Parse(record.Command); err == nil {
			jobs = append(jobs, forwardJob{id: record.ID, forward: f})
		}
	}
	return jobs
}

// serveForward answers the caller with result and the new forward, and then listens until
// the job is cancelled.
func serveForward(
	ctx context.Context, c *Call, agent *agentclient.Client, args api.ForwardArgs, result api.ForwardResult,
) error {
	added, err := newForward(args)
	if err != nil {
		return err
	}
	if err := agent.Ping(ctx); err != nil {
		return err
	}
	listeners := forward.NewSet(func(ctx context.Context, port int) (io.ReadWriteCloser, error) {
		return agent.Dial(ctx, port)
	})
	defer listeners.Apply(nil) //nolint:errcheck // closing reports nothing
	if err := listeners.Apply([]vm.Forward{added}); err != nil {
		return err
	}

	c.Job.Describe(args.Name, added.Address()+":"+strconv.Itoa(added.GuestPort))
	result.HostPort = added.HostPort
	result.Address = added.Address()
	result.Forwards = append(result.Forwards, api.Forward(added))
	answer, err := op.NewResult(result)
	if err != nil {
		return err
	}
	c.Job.DetachWith(answer)
	<-ctx.Done()
	return ctx.Err()
}
