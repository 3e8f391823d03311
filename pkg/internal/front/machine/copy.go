package machine

import (
	"context"
	"fmt"
	"time"

	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Copy is a VM at one moment, in a stage that the caller discards or commits.
type Copy struct {
	*store.Stage
	control.Capture
}

// Copy freezes a VM as it is now: its disk and its volumes if it is stopped, and its memory too
// if it is suspended or live.
func (s *Service) Copy(ctx context.Context, v *store.VM) (Copy, error) {
	return s.copyInTurn(ctx, v, v.LinkWithVolumes)
}

// CopyRoot is Copy for a caller that has no use for the volumes, so another VM may have them.
func (s *Service) CopyRoot(ctx context.Context, v *store.VM) (Copy, error) {
	return s.copyInTurn(ctx, v, func(_ context.Context, dir string) (vm.Bundle, error) {
		bundle := v.Bundle
		bundle.Config.Hardware = v.Hardware()
		return bundle, store.Link(v.Dir, dir, bundle)
	})
}

// linker puts the files of a frozen VM at rest in dir, and returns their bundle.
type linker func(ctx context.Context, dir string) (vm.Bundle, error)

func (s *Service) copyInTurn(ctx context.Context, v *store.VM, link linker) (copied Copy, err error) {
	err = InTurn(ctx, v, "a copy (clone, export, commit or run)", store.InOrder, func() error {
		copied, err = s.copyToStage(ctx, v, link)
		return err
	})
	return copied, err
}

func (s *Service) copyToStage(ctx context.Context, v *store.VM, link linker) (Copy, error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return Copy{}, err
	}
	copied := Copy{Stage: stage}
	err = Dispatch(ctx, v, Cases{
		AtRest: func() (err error) {
			if err := v.Freeze(); err != nil {
				return err
			}
			copied.Bundle, err = link(ctx, stage.Dir)
			return err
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

// PauseNotices tells of a pause that the VM's users will have noticed.
func PauseNotices(pause time.Duration) []string {
	if pause < time.Second {
		return nil
	}
	return []string{notice.Remark(fmt.Sprintf("The VM stood still for %.1f s while its memory was saved.", pause.Seconds()))}
}

// OpenCopy returns a Copy as a Base. The caller closes it.
func (s *Service) OpenCopy(ctx context.Context, v *store.VM) (Base, error) {
	copied, err := s.Copy(ctx, v)
	if err != nil {
		return Base{}, err
	}
	return copied.Base(v), nil
}

// Base returns the copy of v as a Base, which the caller closes.
func (c Copy) Base(v *store.VM) Base {
	base := Base{ID: v.ID, Dir: c.Dir, Bundle: c.Bundle, Stage: c.Stage, Pause: c.Pause}
	// A live VM is saved anew for each copy, but a suspended one gives them all the same memory.
	base.IsForOneVM = v.Status.State.Live()
	return base
}
