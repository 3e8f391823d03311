package ops

import (
	"context"
	"slices"
	"strings"

	"go.uber.org/zap"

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
	run := func(ctx context.Context, c *Call, plan frontForwardPlan) (api.ForwardResult, error) {
		return forwardOnFront(ctx, c, r.agentOf(plan.name), plan)
	}
	return runFrontHalf(ctx, r, resolveForwardOnFront, run)
}

type frontForwardPlan struct {
	op.Needs
	name   string
	change forwardChange
}

func resolveForwardOnFront(_ context.Context, _ *Call, args *api.ForwardArgs) (frontForwardPlan, error) {
	change, err := resolveForwardChange(args)
	if err != nil {
		return frontForwardPlan{}, err
	}
	if len(change.add) > 1 {
		return frontForwardPlan{}, errdefs.New(api.CodeUnsupported, "in a fleet, each forward is a job of its own").
			WithHint("Add one port at a time.")
	}
	plan := frontForwardPlan{name: args.Name, change: change}
	plan.VMs = []string{args.Name}
	change.need(&plan.Needs, *args)
	return plan, nil
}

func forwardOnFront(
	ctx context.Context, c *Call, agent *agentclient.Client, plan frontForwardPlan,
) (api.ForwardResult, error) {
	jobs := forwardJobs(c, plan.name)
	var present []vm.Forward
	for _, running := range jobs {
		present = append(present, running.forward)
	}
	if err := plan.change.checkRemovals(plan.name, present); err != nil {
		return api.ForwardResult{}, err
	}
	for _, running := range jobs {
		if !plan.change.removes(running.forward) {
			continue
		}
		if _, err := c.Jobs.Folder.Cancel(ctx, running.id); err != nil {
			return api.ForwardResult{}, err
		}
	}
	kept := slices.DeleteFunc(present, plan.change.removes)
	added, err := forward.Choose(plan.change.add, kept)
	if err != nil {
		return api.ForwardResult{}, err
	}
	result := forwardResult(plan.name, withForwards(kept, added), added)
	if len(added) == 0 || slices.Contains(kept, added[0]) {
		return result, nil
	}
	return result, serveForward(ctx, c, agent, added[0], result)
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
		if spec, err := forward.Parse(record.Command); err == nil {
			jobs = append(jobs, forwardJob{id: record.ID, forward: vm.Forward{
				Bind:      spec.Bind,
				HostPort:  spec.Host.First,
				GuestPort: spec.Guest.First,
				UDP:       spec.Protocol == api.UDP,
			}})
		}
	}
	return jobs
}

// serveForward answers the caller with result, and then listens until the job is cancelled.
func serveForward(
	ctx context.Context, c *Call, agent *agentclient.Client, added vm.Forward, result api.ForwardResult,
) error {
	if err := agent.Ping(ctx); err != nil {
		return err
	}
	if added.UDP {
		if err := checkCarriesUDP(ctx, agent, added.GuestPort); err != nil {
			return err
		}
	}
	listeners := forward.NewSet(agent.Dial, agent.DialUDP, func(f vm.Forward, err error) {
		zap.L().Info("a forward did not reach its guest", zap.Stringer("forward", f), zap.Error(err))
	})
	defer listeners.Apply(nil) //nolint:errcheck // closing reports nothing
	if err := listeners.Apply([]vm.Forward{added}); err != nil {
		return err
	}

	c.Job.Describe(result.Name, added.String())
	answer, err := op.NewResult(result)
	if err != nil {
		return err
	}
	c.Job.DetachWith(answer)
	<-ctx.Done()
	return ctx.Err()
}
