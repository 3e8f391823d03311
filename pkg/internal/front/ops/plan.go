package ops

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// plainPlan is the plan of a call that names nothing which could be looked up.
type plainPlan[Args any] struct {
	op.Needs
	args Args
}

// takeArgs is the resolve of an operation that needs only its own permission.
//
//nolint:unparam // Every resolve returns an error.
func takeArgs[Args any](_ context.Context, _ *Call, args *Args) (plainPlan[Args], error) {
	return plainPlan[Args]{args: *args}, nil
}

// vmPlan is the plan of a call on one existing VM.
type vmPlan[Args any] struct {
	op.Needs
	vm   vmRef
	args Args
}

// planOnVM begins the plan of a call on the VM that name gives. name points into args,
// and becomes canonical. The VM is returned as it is now, for the rest of the plan.
func planOnVM[Args any](c *Call, args *Args, name *string) (vmPlan[Args], *store.VM, error) {
	v, err := c.findVM(*name)
	if err != nil {
		return vmPlan[Args]{}, nil, err
	}
	*name = v.Name
	plan := vmPlan[Args]{vm: refTo(v), args: *args}
	plan.AddVM(v)
	return plan, v, nil
}

// planInGuest is planOnVM for a call that goes on to withGuest. Such a call has the use
// of the VM's network and mounts, and wakes the VM if it is suspended.
func planInGuest[Args any](c *Call, args *Args, name *string) (vmPlan[Args], error) {
	plan, v, err := planOnVM(c, args, name)
	if err != nil {
		return plan, err
	}
	plan.Config = &v.Config
	if v.Status.State == api.StateSuspended {
		plan.Imply(api.VMStart)
	}
	return plan, nil
}

// findVM returns the VM that has a name at this moment, among those that the caller may
// know of. It is for resolve. A plan keeps a vmRef.
func (c *Call) findVM(name string) (*store.VM, error) {
	v, err := c.Home.Find(name)
	if err == nil && (c.Scope.Hides == nil || c.Scope.Sees(v.Name, v.Owner)) {
		return v, nil
	}
	if job.LooksLikeID(name) {
		return nil, errdefs.New(api.CodeNotFound, "there is no VM %.80q", name).
			WithHint("That is a job's id. See its output with `mirage job get %[1]s` (job_get), "+
				"or end it with `mirage job cancel %[1]s` (job_cancel).", name)
	}
	if c.Scope.Hides == nil {
		return v, err
	}
	var names []string
	for _, v := range c.VisibleVMs() {
		names = append(names, v.Name)
	}
	return nil, errdefs.New(api.CodeNotFound, "there is no VM %.80q", name).
		WithHint("%sSee them with `mirage ls` (vm_list).", suggest.Name(name, names))
}

// VisibleVMs returns the VMs that the caller may know of.
func (c *Call) VisibleVMs() []*store.VM {
	return slices.DeleteFunc(c.Home.List(), func(v *store.VM) bool {
		return !c.Scope.Sees(v.Name, v.Owner)
	})
}

// vmRef is a VM in a plan. It holds to the id, whatever has the name by the time of the run.
type vmRef struct {
	id string
	// name is the one that it had, for messages.
	name string
	// takesCheckpoints says that it had them on.
	takesCheckpoints bool
}

func refTo(v *store.VM) vmRef {
	return vmRef{id: v.ID, name: v.Name, takesCheckpoints: v.Checkpoints.Keep > 0}
}

// load reads the VM's record afresh.
func (r vmRef) load(c *Call) (*store.VM, error) {
	v, err := c.Home.ByID(r.id)
	if err != nil || !c.Scope.Sees(v.Name, v.Owner) {
		const format = "the VM %.80q that this call began with is gone"
		return nil, errdefs.New(api.CodeNotFound, format, r.name).
			WithHint("Another may have its name by now. See `mirage ls` (vm_list).")
	}
	return v, nil
}

// withGuest runs use with a connection to the VM, which it wakes if need be. If the call
// changes that guest, its checkpoint comes first.
func withGuest[Out any](
	ctx context.Context, c *Call, ref vmRef, use func(*machine.Guest) (Out, error),
) (Out, error) {
	var none Out
	v, err := ref.load(c)
	if err != nil {
		return none, err
	}
	if err := c.checkpointIfDue(ctx, v); err != nil {
		return none, err
	}
	guest, err := c.VMs.Connect(ctx, v)
	if err != nil {
		return none, err
	}
	defer guest.Close()

	began := time.Now()
	out, err := use(guest)
	if errdefs.Is(err, api.CodeDenied) {
		if refusals := explainMountRefusals(v, began); len(refusals) > 0 {
			return none, errdefs.From(err).WithHint("%s", strings.Join(refusals, " "))
		}
	}
	return out, guest.Explain(err)
}
