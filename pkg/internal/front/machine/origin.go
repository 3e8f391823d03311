package machine

import (
	"context"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// origin is a source made ready to copy: a frozen bundle and where its files are.
type origin struct {
	// id names what templates made from it must not outlive.
	id     string
	dir    string
	bundle vm.Bundle
	// image is set when the source is an image.
	image *store.Frozen
	// kernel is set for an image, which has no boot files of its own.
	kernel *store.Frozen
	// stage is set when dir is a private copy of a VM.
	stage *store.Stage
}

func frozenOrigin(frozen store.Frozen) origin {
	return origin{id: frozen.ID, dir: frozen.Dir, bundle: frozen.Bundle}
}

// open freezes a VM, or gets an image that is not here yet. The caller defers close.
func (h *Host) open(ctx context.Context, source Source) (origin, error) {
	if source.VM != nil && source.Frozen == nil {
		copied, err := h.Copy(ctx, source.VM)
		if err != nil {
			return origin{}, err
		}
		return origin{id: source.VM.ID, dir: copied.Dir, bundle: copied.Bundle, stage: copied.Stage}, nil
	}
	if source.Frozen == nil {
		made, err := h.fetch(ctx, source)
		if err != nil {
			return origin{}, err
		}
		source.Frozen = &made
	}
	o := frozenOrigin(*source.Frozen)
	if source.VM == nil {
		o.image = source.Frozen
	}
	if o.bundle.Config.Boot == vm.BootKernel && o.bundle.Files.Kernel == "" {
		kernel, err := h.Kernel(ctx, o.bundle.Config.Arch)
		o.kernel = &kernel
		return o, err
	}
	return o, nil
}

func (o origin) close() {
	if o.stage != nil {
		o.stage.Discard()
	}
}

// files returns the origin's files, the kernel's included.
func (o origin) files() vm.Files {
	files := o.bundle.Files
	if k := o.kernel; k != nil {
		files.Kernel, files.Initrd, files.Modules = k.Files.Kernel, k.Files.Initrd, k.Files.Modules
	}
	return files
}

// forkable reports whether a VM with config can carry on from the origin's memory.
// Forks share a MAC address, so they cannot share a bridge.
func (o origin) forkable(config vm.Config) bool {
	return o.bundle.Memory != nil && o.bundle.Config.Hardware == config.Hardware &&
		config.Network.Mode != api.NetBridged && !o.bundle.Memory.Network.Bridged
}

// cold returns the origin without its memory.
func (o origin) cold() origin {
	o.bundle.Memory = nil
	return o
}

// instantiate makes a VM from the origin and returns it claimed. record brings
// all but the files, the memory and the identity.
func (h *Host) instantiate(ctx context.Context, o origin, record store.Record) (*store.VM, *os.File, error) {
	if o.forkable(record.Config) {
		record.Memory, record.Identity = o.bundle.Memory, o.bundle.Identity
	} else {
		o = o.cold()
		record.Identity = o.bundle.Identity.OfDisk()
	}
	record.Files = o.files()
	record.Inherited = record.Config.Agent && record.Role != store.Helper && !o.bundle.Anonymous

	stage, err := h.Home.Stage()
	if err != nil {
		return nil, nil, err
	}
	defer stage.Discard()
	if err = store.Link(o.dir, stage.Dir, o.bundle); err == nil && o.kernel != nil {
		err = store.Link(o.kernel.Dir, stage.Dir, o.kernel.Bundle)
	}
	if err != nil {
		return nil, nil, err
	}
	return h.Home.Create(ctx, stage, record)
}

// Copy is a VM at one moment, in a stage that the caller discards or commits.
type Copy struct {
	*store.Stage
	control.Capture
}

// Copy freezes a VM as it is now: its disk if it is stopped, and its memory too
// if it is suspended or live.
func (h *Host) Copy(ctx context.Context, v *store.VM) (copied Copy, err error) {
	err = h.InTurn(ctx, v, "a copy (vm_clone, export, commit or run)", store.InOrder, func(h *Host) (err error) {
		copied, err = h.copy(ctx, v)
		return err
	})
	return copied, err
}

func (h *Host) copy(ctx context.Context, v *store.VM) (_ Copy, err error) {
	stage, err := h.Home.Stage()
	if err != nil {
		return Copy{}, err
	}
	copied := Copy{Stage: stage}
	err = h.either(ctx, v,
		func() error {
			if err := v.Freeze(); err != nil {
				return err
			}
			copied.Bundle = v.Bundle
			copied.Bundle.Config.Hardware = v.Hardware()
			return store.Link(v.Dir, stage.Dir, v.Bundle)
		},
		func(supervisor *control.Client) (err error) {
			copied.Capture, err = supervisor.Capture(ctx, stage.Dir)
			return err
		})
	if err != nil {
		stage.Discard()
		return Copy{}, err
	}
	return copied, nil
}
