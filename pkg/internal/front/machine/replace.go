package machine

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Replace moves a VM to the trash, and gives its place to an heir. The caller has the turn at
// both. The notices say what a live heir could not take up at once.
func (s *Service) Replace(
	ctx context.Context, old, heir *store.VM, succession store.Succession, force bool,
) (notices []string, err error) {
	end, err := s.Home.BeginSuccession(succession)
	if err != nil {
		return nil, err
	}
	defer end()
	// A removal can fail after it has taken effect, and the heir must not be left waiting then.
	err = s.Remove(ctx, old, RemoveOptions{Force: force})
	if err != nil && !s.Home.IsVacant(succession) {
		return nil, err
	}

	ctx = context.WithoutCancel(ctx)
	if err := heir.Inherit(ctx, succession); err != nil {
		const format = "%s is in the trash, but %s could not take its place: %w"
		return nil, errdefs.New(errdefs.From(err).Code, format, old.Name, heir.Name, err).
			WithHint("Bring it back with `mirage recover %s` (vm_recover).", old.ID)
	}
	if err := followRecord(ctx, heir); err != nil {
		return []string{"Its new settings are in force only after a restart: " + err.Error() + "."}, nil
	}
	return nil, nil
}

// FinishReplacement completes a Replace whose process was killed after the old VM had gone.
// If that VM is still there, nothing has changed but its state. It reports false if another
// try may do more.
func FinishReplacement(ctx context.Context, home store.Home, succession store.Succession) bool {
	heir, err := home.ByID(succession.HeirID)
	if err != nil || !home.IsVacant(succession) {
		return true
	}
	err = InTurn(ctx, heir, "a replacement", store.InOrder, func() error {
		if err := heir.Inherit(ctx, succession); err != nil {
			return err
		}
		_ = followRecord(ctx, heir) // its next start reads the record anyway
		return nil
	})
	mayPass := err != nil && (ctx.Err() != nil || errdefs.Is(err, api.CodeNoSpace))
	return !mayPass
}

// followRecord has a live VM take up what its record says now.
func followRecord(ctx context.Context, v *store.VM) error {
	reconfigure := func(supervisor *control.Client) error { return supervisor.Reconfigure(ctx) }
	return Dispatch(ctx, v, Cases{Live: reconfigure})
}
