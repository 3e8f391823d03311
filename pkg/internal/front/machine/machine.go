// Package machine is the front's side of a VM's life: it starts, stops, connects to, copies,
// snapshots, reverts, reconfigures and removes VMs. It keeps no state of its own, so any
// number of fronts can act on one home.
//
// A VM is either live, and then its supervisor is asked to make a change, or at rest, and
// then the front claims the VM and makes the change itself. Dispatch chooses between the two.
package machine

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Service changes the VMs of one home.
type Service struct {
	Home    store.Home
	Spawner *spawn.Service
	// Connections, if set, lets Connect use the connection of an earlier call.
	Connections *control.Pool
	// Adopt installs the agent in a claimed VM that is to get it before its first start.
	Adopt func(context.Context, *store.VM) (notices []string, err error)
	// AfterRemove is called when a VM or a snapshot may have gone, so that whatever was
	// kept ready for runs of it can go too.
	AfterRemove func()
}
