package ops

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// findVM looks a VM up among those that the caller may know of. Within one call a name
// keeps its first meaning, so Run gets the VM that the gate has judged.
func findVM(c *call, name string) (*store.VM, error) {
	if id, pinned := c.Pins.ID(op.VMTarget, name); pinned {
		return pinnedVM(c, name, id)
	}
	v, err := lookUpVM(c, name)
	if errdefs.Is(err, api.CodeNotFound) {
		c.Pins.Pin(op.VMTarget, name, "")
	}
	if err != nil {
		return nil, err
	}
	c.Pins.Pin(op.VMTarget, name, v.ID)
	c.Pins.Pin(op.VMTarget, v.Name, v.ID)
	return v, nil
}

func pinnedVM(c *call, name, id string) (*store.VM, error) {
	if id == "" {
		if _, err := lookUpVM(c, name); err != nil {
			return nil, err // it has the better hint
		}
	}
	v, err := c.Host.Home.ByID(id)
	if err != nil || !c.Scope.Sees(v.Name, v.Owner) {
		return nil, errdefs.New(api.CodeNotFound, "the VM %.80q that this call began with is gone", name).
			WithHint("Another may have its name by now. See `mirage ls` (vm_list).")
	}
	return v, nil
}

// pinBundle is findVM's promise for a snapshot or an image that has just been read. It
// refuses one that is not what the name first stood for in this call.
func pinBundle(c *call, kind op.TargetKind, name string, bundle store.Frozen) error {
	if c.Pins.Pin(kind, name, bundle.ID) != bundle.ID {
		return store.Superseded(name)
	}
	return nil
}

func pinSnapshot(c *call, snapshot store.Frozen) error {
	return pinBundle(c, op.SnapshotTarget, snapshot.Name, snapshot)
}

// lookUpVM returns the VM that has a name at this moment.
func lookUpVM(c *call, name string) (*store.VM, error) {
	v, err := c.Host.Home.Find(name)
	if c.Scope.Hides == nil || err == nil && c.Scope.Sees(v.Name, v.Owner) {
		return v, err
	}
	var names []string
	for _, v := range visibleVMs(c) {
		names = append(names, v.Name)
	}
	return nil, errdefs.New(api.CodeNotFound, "there is no VM %.80q", name).WithHint("%sSee them with vm_list.", suggest.Name(name, names))
}

func visibleVMs(c *call) []*store.VM {
	return slices.DeleteFunc(c.Host.Home.List(), func(v *store.VM) bool { return !c.Scope.Sees(v.Name, v.Owner) })
}

// needVM resolves the name of the VM that a call acts on.
func needVM(c *call, name *string) (op.Needs, error) {
	_, needs, err := resolveVM(c, name)
	return needs, err
}

// needRunning is needVM for a call that sets the VM running, or runs something in
// it, and so has the use of its network and mounts.
func needRunning(c *call, name *string) (op.Needs, error) {
	v, needs, err := resolveVM(c, name)
	if err == nil {
		needs.Config = &v.Config
	}
	return needs, err
}

// needGuest is needRunning for a call that goes on to withGuest, which wakes a
// suspended VM.
func needGuest(c *call, name *string) (op.Needs, error) {
	v, needs, err := resolveVM(c, name)
	if err != nil {
		return needs, err
	}
	if needs.Config = &v.Config; v.Status.State == api.StateSuspended {
		needs.Implies = []string{"vm_start"}
	}
	return needs, nil
}

func resolveVM(c *call, name *string) (*store.VM, op.Needs, error) {
	v, err := findVM(c, *name)
	if err != nil {
		return nil, op.Needs{}, err
	}
	*name = v.Name
	return v, op.Needs{VMs: []string{v.Name}}, nil
}

// withGuest runs use with a connection to a live VM.
func withGuest[Out any](ctx context.Context, c *call, name string, use func(*machine.Guest) (Out, error)) (out Out, err error) {
	v, err := findVM(c, name)
	if err != nil {
		return out, err
	}
	guest, err := c.Host.Connect(ctx, v)
	if err != nil {
		return out, err
	}
	defer guest.Close()
	began := time.Now()
	out, err = use(guest)
	if errdefs.Is(err, api.CodeDenied) {
		if refusals := explainMountRefusals(v, began); len(refusals) > 0 {
			return out, errdefs.From(err).WithHint("%s", strings.Join(refusals, " "))
		}
	}
	return out, guest.Explain(err)
}

// Paging are the arguments of every list.
type Paging struct {
	Limit  int    `json:"limit,omitempty" desc:"Most entries to return. Default 50." min:"1" max:"100000" default:"50"`
	Cursor string `json:"cursor,omitempty" desc:"The next_cursor of the previous page. Leave out for the first." max:"512"`
}

// Everything is the Paging of a person at a terminal.
var Everything = Paging{Limit: 100000}

// Page returns the part of a list that follows the cursor, and the next cursor.
// The list is in the order of key, so that a change between pages skips nothing.
func Page[T any](list []T, paging Paging, key func(T) string) (part []T, next string) {
	slices.SortStableFunc(list, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	if paging.Cursor != "" {
		list = slices.DeleteFunc(list, func(item T) bool { return key(item) <= paging.Cursor })
	}
	if len(list) > paging.Limit {
		return list[:paging.Limit], key(list[paging.Limit-1])
	}
	return list, ""
}
