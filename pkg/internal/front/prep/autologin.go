package prep

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Autologin has a prepared macOS guest boot to its desktop. It restarts a guest
// that is not there yet, and leaves a stopped one stopped.
func (s *Service) Autologin(ctx context.Context, v *store.VM) error {
	if !v.Config.Agent || v.Files.Password == "" {
		return errdefs.New(api.CodeWrongState, "%s has no account to log in to", v.Name).
			WithHint("Make one with `mirage prep %s` (vm_prep).", v.Name)
	}
	admin, err := account.Read(v.Path(v.Files.Password))
	if err != nil {
		return err
	}
	step := progress.Begin(ctx, "Logging "+admin.Name+" in to "+v.Name, 0)
	defer step.End()
	wasStopped := v.Memory == nil && !v.Status.State.Live()
	err = s.logIn(ctx, v, admin)
	if !wasStopped {
		return err
	}
	_, stopErr := s.VMs.Stop(context.WithoutCancel(ctx), v, false)
	return errors.Join(err, stopErr)
}

// logIn leaves the VM running, at the administrator's desktop.
func (s *Service) logIn(ctx context.Context, v *store.VM, admin account.Account) error {
	var wasLoggedIn bool
	err := s.startAndUse(ctx, v, func(guest *machine.Guest) (err error) {
		system := macos.ThroughAgent(guest.Client)
		wasLoggedIn, err = system.LoggedIn(ctx, admin)
		if err != nil {
			return err
		}
		return system.EnableAutologin(ctx, admin)
	})
	if err != nil {
		return err
	}
	// The setting takes effect at the next boot.
	if !wasLoggedIn {
		if _, err := s.VMs.Stop(ctx, v, false); err != nil {
			return err
		}
	}
	return s.startAndUse(ctx, v, func(guest *machine.Guest) error {
		return macos.ThroughAgent(guest.Client).FinishAutologin(ctx, admin)
	})
}
