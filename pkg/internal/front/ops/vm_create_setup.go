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

// This file gives a new VM its workspace, its copies and its ports. If one of them fails, the VM
// is deleted, so that none is left half set up.

// checkSetUp refuses arguments that make no sense without each other, or without the agent.
func checkSetUp(args api.CreateArgs, config vm.Config) error {
	if args.Workspace == "" && len(args.CopyIn) == 0 && len(args.Exclude) > 0 {
		return errdefs.New(api.CodeInvalidArgument, "there is no workspace or copy to leave anything out of").
			WithHint("Add --workspace (workspace) or --copy-in (copy_in), or use --hide (hide) for a mount.")
	}
	if args.ISO == "" && (config.BootsWithAgent() || args.Headless) {
		return nil
	}
	var what string
	switch {
	case args.Workspace != "":
		what = "a workspace"
	case len(args.CopyIn) > 0:
		what = "a copy"
	case len(args.Ports) > 0:
		what = "a published port"
	default:
		return nil
	}
	return errdefs.New(api.CodeUnsupported, "%s needs the agent, which this VM does not start with", what).
		WithHint("Install it with `mirage prep` (vm_prep), make an image with `mirage image commit` "+
			"(image_commit), and create a VM with %s from that.", what)
}

// writesFiles reports whether the VM has to be started, since only its agent can write its disk.
func (p createPlan) writesFiles() bool { return p.workspace != nil || len(p.copies.in) > 0 }

// checkHost finds what would fail on the host's side, before a VM is made.
func (p createPlan) checkHost(c *Call) error {
	if p.workspace != nil {
		if err := p.workspace.checkFolder(c); err != nil {
			return err
		}
	}
	if err := p.copies.check(c); err != nil {
		return err
	}
	return p.ports.checkFree()
}

func createAndSetUp(ctx context.Context, c *Call, plan createPlan) (api.CreateResult, error) {
	if err := plan.checkHost(c); err != nil {
		return api.CreateResult{}, err
	}
	args := plan.args
	args.Start = false
	made, err := plan.create(ctx, c, args)
	if err != nil {
		return api.CreateResult{}, err
	}
	ref := vmRef{id: made.ID, name: made.Name}
	return inTurn(ctx, c, ref, inOrder, func(c *Call, v *store.VM) (api.CreateResult, error) {
		notices, err := plan.setUp(ctx, c, v)
		if err != nil {
			return api.CreateResult{}, errors.Join(err, takeBack(ctx, c, v))
		}
		if plan.args.Start && !plan.writesFiles() {
			notices, err = startNew(ctx, c, v)
			if err != nil {
				return api.CreateResult{}, err
			}
		}
		// Another program has taken a port since it was chosen.
		if closed := v.Status.Closed; len(closed) > 0 {
			err := errdefs.New(api.CodeAlreadyExists, "%s", closed[0].Cause).
				WithHint("Pick another host port, or leave it out to get a free one.")
			return api.CreateResult{}, errors.Join(err, takeBack(ctx, c, v))
		}
		result := vmResult(v, slices.Concat(made.Notices, notices)...)
		return api.CreateResult{VMResult: result, Forwards: describeForwards(v.Forwards)}, nil
	})
}

func takeBack(ctx context.Context, c *Call, v *store.VM) error {
	ctx = context.WithoutCancel(ctx)
	err := c.VMs.Remove(ctx, v, machine.RemoveOptions{Force: true, Purge: true})
	c.Home.DeleteVolumesMadeFor(ctx, v)
	return err
}

func (p createPlan) setUp(ctx context.Context, c *Call, v *store.VM) (notices []string, err error) {
	if p.writesFiles() {
		notices, err = p.startAndWriteFiles(ctx, c, v)
		if err != nil {
			return nil, err
		}
	}
	_, err = p.ports.open(ctx, c, v)
	return notices, err
}

// startAndWriteFiles leaves the VM running only if the caller has asked for that.
func (p createPlan) startAndWriteFiles(ctx context.Context, c *Call, v *store.VM) ([]string, error) {
	unstarted := v.Record
	// No service starts before the files that it may need are there.
	if err := v.Update(func(r *store.Record) { r.Config.Services = nil }); err != nil {
		return nil, err
	}
	if err := c.VMs.Start(ctx, v, machine.StartOptions{}); err != nil {
		return nil, err
	}
	ofStart := v.Status.Notices
	notices, err := p.writeFiles(ctx, c, v)
	if err != nil {
		return nil, err
	}
	if !p.args.Start {
		if err := undoStart(ctx, c, v, unstarted); err != nil {
			return nil, err
		}
	}
	if services := unstarted.Config.Services; len(services) > 0 {
		err = c.VMs.Reconfigure(ctx, v, func(r *store.Record) { r.Config.Services = services })
	}
	return slices.Concat(ofStart, notices), err
}

func (p createPlan) writeFiles(ctx context.Context, c *Call, v *store.VM) (notices []string, err error) {
	guest, err := c.VMs.Connect(ctx, v)
	if err != nil {
		return nil, err
	}
	defer guest.Close()
	if p.workspace != nil {
		notices, err = p.fillWorkspace(ctx, c, guest)
		if err != nil {
			return nil, err
		}
	}
	var made api.RunCopies
	if err := p.copies.copyIn(ctx, c, guest, &made); err != nil {
		return nil, err
	}
	for _, copied := range made.Copies {
		notices = append(notices, copied.Notices...)
	}
	// After a power cut, files that were never flushed would be lost, or show as the guest's changes.
	if err := guest.Sync(ctx); err != nil {
		return nil, guest.Explain(err)
	}
	return notices, nil
}

// fillWorkspace makes the workspace the working folder, unless the caller has named another.
// A relative one lies in the workspace.
func (p createPlan) fillWorkspace(ctx context.Context, c *Call, guest *machine.Guest) ([]string, error) {
	notices, _, err := p.workspace.fillNew(ctx, c, guest)
	if err != nil {
		return nil, guest.Explain(err)
	}
	v := guest.VM
	where := "The workspace is in " + v.Workspace.Guest
	if p.args.Cwd == "" {
		return append(notices, notice.Remark(where+", where commands start.")), nil
	}
	err = c.VMs.Reconfigure(ctx, v, func(r *store.Record) { r.Config.SetDir(p.args.Cwd) })
	return append(notices, notice.Remark(where+".")), err
}

// undoStart puts a VM back in the state that the record unstarted has.
func undoStart(ctx context.Context, c *Call, v *store.VM, unstarted store.Record) (err error) {
	if unstarted.Memory != nil {
		err = c.VMs.Suspend(ctx, v)
	} else {
		_, err = c.VMs.Stop(ctx, v, false)
	}
	if err != nil {
		return err
	}
	// A time to live counts from the first start that the caller asks for.
	return v.Update(func(r *store.Record) { r.Lifetime = unstarted.Lifetime })
}
