package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// checkCreateWorkspace refuses arguments that make no sense with a workspace, or without one.
func checkCreateWorkspace(args api.CreateArgs, config vm.Config) error {
	if args.Workspace == "" && len(args.Exclude) > 0 {
		return errdefs.New(api.CodeInvalidArgument, "there is no workspace to leave anything out of").
			WithHint("Add --workspace (workspace), or use --hide (hide) for a mount.")
	}
	if args.Workspace != "" && (args.ISO != "" || !config.BootsWithAgent() && !args.Headless) {
		return errdefs.New(api.CodeUnsupported, "a workspace needs the agent, which this VM does not start with").
			WithHint("Install it with `mirage prep` (vm_prep), make an image with `mirage image commit` " +
				"(image_commit), and create a VM with a workspace from that.")
	}
	return nil
}

// createWithWorkspace has to start the VM, since only its agent can write its disk. If that
// fails, no VM is left whose workspace is half there.
func createWithWorkspace(ctx context.Context, c *Call, plan createPlan) (api.VMResult, error) {
	if err := plan.workspace.checkFolder(c); err != nil {
		return api.VMResult{}, err
	}
	args := plan.args
	args.Start = false
	made, err := plan.create(ctx, c, args)
	if err != nil {
		return api.VMResult{}, err
	}
	ref := vmRef{id: made.ID, name: made.Name}
	return inTurn(ctx, c, ref, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		notices, err := plan.fillWorkspace(ctx, c, v)
		if err != nil {
			removeErr := c.VMs.Remove(context.WithoutCancel(ctx), v, machine.RemoveOptions{Force: true, Purge: true})
			return api.VMResult{}, errors.Join(err, removeErr)
		}
		where := notice.Remark("The workspace is in " + v.Workspace.Guest + ", where commands start.")
		return vmResult(v, slices.Concat(made.Notices, notices, []string{where})...), nil
	})
}

func (p createPlan) fillWorkspace(ctx context.Context, c *Call, v *store.VM) ([]string, error) {
	unstarted := v.Record
	if err := c.VMs.Start(ctx, v, machine.StartOptions{}); err != nil {
		return nil, err
	}
	ofStart := v.Status.Notices
	guest, err := c.VMs.Connect(ctx, v)
	if err != nil {
		return nil, err
	}
	defer guest.Close()
	notices, _, err := p.workspace.fillNew(ctx, c, guest)
	if err != nil {
		return nil, guest.Explain(err)
	}
	// After a power cut, files that were never flushed would show as the guest's changes.
	if err := guest.Sync(ctx); err != nil {
		return nil, guest.Explain(err)
	}
	if err := c.VMs.Reconfigure(ctx, v, func(r *store.Record) { p.defaults.applyFolder(&r.Config) }); err != nil {
		return nil, err
	}
	notices = append(ofStart, notices...)
	if p.args.Start {
		return notices, nil
	}

	if unstarted.Memory != nil {
		err = c.VMs.Suspend(ctx, v)
	} else {
		_, err = c.VMs.Stop(ctx, v, false)
	}
	if err != nil {
		return nil, err
	}
	// A time to live counts from the first start that the caller asks for.
	return notices, v.Update(func(r *store.Record) { r.Lifetime = unstarted.Lifetime })
}
