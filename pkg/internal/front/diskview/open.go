package diskview

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Disk is a VM or a snapshot at one moment. It stays as it is until Close, even if that VM is
// started, reverted or deleted.
type Disk struct {
	Bundle vm.Bundle
	stage  *store.Stage
	// hasSlot says that it holds one of captureSlots.
	hasSlot bool
}

// captureSlots bounds the copies of running VMs that this process keeps. Each has the guest's
// memory on the host's disk, where no quota counts it. They are apart from helperSlots, since
// a copy waits for its VM's turn, and a call that has the turn may be waiting for a helper.
var captureSlots = make(slots, 2)

// Dir returns the folder that has the files of the Bundle.
func (d Disk) Dir() string { return d.stage.Dir }

// Close lets go of the files.
func (d Disk) Close() {
	d.stage.Discard()
	if d.hasSlot {
		captureSlots.free()
	}
}

// OpenSnapshot opens a snapshot of v.
func (s *Service) OpenSnapshot(v *store.VM, snapshot store.Frozen) (Disk, error) {
	if snapshot.Err != nil {
		return Disk{}, snapshot.Err
	}
	if snapshot.Config.Boot != vm.BootKernel {
		return Disk{}, unreadableError(v.Name+"@"+snapshot.Name).
			WithHint("Make a VM of it with `mirage clone %s@%s NAME` (vm_clone), start that, and look there.",
				v.Name, snapshot.Name)
	}
	opened, err := s.link(snapshot.Dir, snapshot.Bundle)
	if err != nil {
		// A snapshot that has just been deleted would be called damaged.
		if replaced := snapshot.CheckUnchanged(); replaced != nil {
			return Disk{}, replaced
		}
	}
	return opened, err
}

// OpenAtRest opens a VM that is not running. For a live one the error is store.ErrLive.
func (s *Service) OpenAtRest(ctx context.Context, v *store.VM) (opened Disk, err error) {
	if v.Err != nil {
		return Disk{}, machine.NotRunning(v)
	}
	if v.Config.Boot != vm.BootKernel {
		return Disk{}, unreadableError(v.Name+" is "+string(v.Status.State)+". It").
			WithHint("Start it with `mirage start %s` (vm_start), and look there.", v.Name)
	}
	err = machine.Dispatch(ctx, v, machine.Cases{
		// The disk is not frozen, which would change the record. A start leaves it alone all
		// the same, for as long as it has this second link.
		AtRest: func() (err error) {
			opened, err = s.link(v.Dir, v.Bundle)
			return err
		},
		Live: func(*control.Client) error { return store.ErrLive },
	})
	return opened, err
}

// OpenVM opens a VM in any state. One that runs pauses for a moment, as for a snapshot.
func (s *Service) OpenVM(ctx context.Context, v *store.VM) (Disk, error) {
	opened, err := s.OpenAtRest(ctx, v)
	if !errors.Is(err, store.ErrLive) {
		return opened, err
	}
	if err := captureSlots.take(ctx); err != nil {
		return Disk{}, err
	}
	copied, err := s.VMs.Copy(ctx, v)
	if err != nil {
		captureSlots.free()
		return Disk{}, err
	}
	return Disk{Bundle: copied.Bundle, stage: copied.Stage, hasSlot: true}, nil
}

func (s *Service) link(dir string, bundle vm.Bundle) (Disk, error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return Disk{}, err
	}
	if err := store.Link(dir, stage.Dir, bundle); err != nil {
		stage.Discard()
		return Disk{}, err
	}
	return Disk{Bundle: bundle, stage: stage}, nil
}

func unreadableError(what string) *api.Error {
	return errdefs.New(api.CodeUnsupported, "%s boots a system of its own, and only the disk of a guest "+
		"on Mirage's kernel can be read from outside", what)
}
