package ops

import (
	"context"
	"encoding/json"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// PageUse is something that a viewer's page does with the permissions of an operation. It
// passes the gate and reaches the audit trail as a call of that operation.
type PageUse struct {
	As api.Named
	// Page is the page's id, to which an approval is bound.
	Page string
	// VM is empty for a use that concerns none. VMID, if set, says which VM is meant,
	// whatever has that name now.
	VM, VMID string
	// UsesGuest says that it has the use of the VM's network and mounts.
	UsesGuest bool
	// Work runs once the use is allowed. Its VM is nil if the use concerns none.
	Work func(*Call, *store.VM) error
}

// pageArgs are what an approval and the audit trail show of a PageUse.
type pageArgs struct {
	Name string `json:"name,omitempty" pattern:"name"`
	// Page marks the call in the audit trail, and keeps its approval apart from a tool's.
	Page bool `json:"page"`
}

// Operation returns the use as an operation, with the arguments to call it with.
func (u PageUse) Operation() (Operation, json.RawMessage) {
	operation := &definition[pageArgs, vmPlan[pageArgs], struct{}]{
		facts:   registered[u.As.Name()].Facts(),
		resolve: u.resolve,
		run:     u.run,
	}
	return operation.described(), op.Encode(pageArgs{Name: u.VM, Page: true})
}

func (u PageUse) resolve(_ context.Context, c *Call, args *pageArgs) (vmPlan[pageArgs], error) {
	var plan vmPlan[pageArgs]
	if u.VM == "" {
		return plan, nil
	}
	v, err := u.findVM(c)
	if err != nil {
		return plan, err
	}
	args.Name = v.Name
	plan.vm = refTo(v)
	plan.AddTarget(op.PageTarget, "", u.Page)
	plan.AddVM(v)
	if u.UsesGuest {
		plan.Config = &v.Config
	}
	return plan, nil
}

func (u PageUse) findVM(c *Call) (*store.VM, error) {
	if u.VMID != "" {
		return vmRef{id: u.VMID, name: u.VM}.load(c)
	}
	return c.findVM(u.VM)
}

func (u PageUse) run(_ context.Context, c *Call, plan vmPlan[pageArgs]) (struct{}, error) {
	if u.VM == "" {
		return struct{}{}, u.Work(c, nil)
	}
	v, err := plan.vm.load(c)
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, u.Work(c, v)
}
