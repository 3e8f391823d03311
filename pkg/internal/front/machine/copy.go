package machine

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Copy is a VM at one moment, in a stage that the caller discards or commits.
type Copy struct {
	*store.Stage
	control.Capture
}

// Copy freezes a VM as it is now: its disk if it is stopped, and its memory too
// if it is suspended or live.
func (s *Service) Copy(ctx context.Context, v *store.VM) (copied Copy, err error) {
	err = InTurn(ctx, v, "a copy (clone, export, commit or run)", store.InOrder, func() error {
		copied, err = s.copyToStage(ctx, v)
		return err
	})
	return copied, err
}

func (s *Service) copyToStage(ctx context.Context, v *store.VM) (Copy, error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return Copy{}, err
	}
	copied := Copy{Stage: stage}
	err = Dispatch(ctx, v, Cases{
		AtRest: func() error {
			if err := v.Freeze(); err != nil {
				return err
			}
			copied.Bundle = v.Bundle
			copied.Bundle.Config.Hardware = v.Hardware()
			return store.Link(v.Dir, stage.Dir, v.Bundle)
		},
		Live: func(supervisor *control.Client) (err error) {
			copied.Capture, err = supervisor.Capture(ctx, stage.Dir)
			return err
		},
	})
	if err != nil {
		stage.Discard()
		return Copy{}, err
	}
	return copied, nil
}

// OpenCopy returns a Copy as a Base. The caller closes it.
func (s *Service) OpenCopy(ctx context.Context, v *store.VM) (Base, error) {
	copied, err := s.Copy(ctx, v)
	if err != nil {
		return Base{}, err
	}
	return Base{ID: v.ID, Dir: copied.Dir, Bundle: copied.Bundle, Stage: copied.Stage}, nil
}
