// Package prep installs Mirage's agent in guests that lack it: on the disk of a Linux system,
// in a new macOS, and in the systems that come from Tart or Lume.
package prep

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/helpervm"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service prepares the guests of one home.
type Service struct {
	Home       store.Home
	Spawner    *spawn.Service
	VMs        *machine.Service
	Blueprints *blueprint.Service
	Helpers    *helpervm.Service
}

// whileStopped runs change with the VM claimed. It refuses a suspended VM too, because a
// saved memory fits only the disk as it is.
func whileStopped(ctx context.Context, v *store.VM, change func() error) error {
	return machine.WhileAtRest(ctx, v, "be prepared", func() error {
		if v.Memory != nil {
			return errdefs.New(api.CodeWrongState, "%s is suspended, and must be stopped to be prepared", v.Name).
				WithHint("Shut it down: `mirage start %[1]s` (vm_start), then `mirage stop %[1]s` (vm_stop).", v.Name)
		}
		return change()
	})
}

// whileRunning boots a VM for use, and shuts it down however that ends.
func (s *Service) whileRunning(ctx context.Context, v *store.VM, use func(*machine.Guest) error) error {
	err := s.startAndUse(ctx, v, use)
	force := ctx.Err() != nil
	_, stopErr := s.VMs.Stop(context.WithoutCancel(ctx), v, force)
	return errors.Join(err, stopErr)
}

// startAndUse leaves the VM running.
func (s *Service) startAndUse(ctx context.Context, v *store.VM, use func(*machine.Guest) error) error {
	if err := s.VMs.Start(ctx, v, machine.StartOptions{}); err != nil {
		return err
	}
	guest, err := s.VMs.Connect(ctx, v)
	if err != nil {
		return err
	}
	defer guest.Close()
	return guest.Explain(use(guest))
}

// markAgentInstalled records that the guest has the agent, and no longer waits for it.
func markAgentInstalled(config *vm.Config) {
	config.Agent = true
	config.AgentPending = false
}
