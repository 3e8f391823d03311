package machine

import (
	"cmp"
	"context"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/oci"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// PushesDisk reports whether an image travels as a whole machine. Only one that
// boots Mirage's kernel can be a container image instead.
func PushesDisk(image store.Frozen, asked bool) bool {
	return asked || image.Config.Boot != vm.BootKernel
}

// Push sends a local image to a registry.
func (h *Host) Push(ctx context.Context, image store.Frozen, ref oci.Reference, wholeDisk bool) (oci.Packed, error) {
	source := Source{Name: ImageName(image), Frozen: &image}
	stage, bundle, err := h.disksOf(ctx, source)
	if err != nil {
		return oci.Packed{}, err
	}
	defer stage.Discard()
	packer, err := oci.ToRegistry(ctx, ref, stage.Dir)
	if err != nil {
		return oci.Packed{}, err
	}
	defer packer.Close()
	if PushesDisk(image, wholeDisk) {
		return packer.Machine(ctx, stage.Dir, bundle)
	}

	// A guest wrote that file system, so only a guest's kernel reads it.
	guest, err := h.startHelper(ctx, Blueprint{Source: source, Adjust: asReader}, "")
	if err != nil {
		return oci.Packed{}, err
	}
	defer guest.destroy() //nolint:errcheck // Sweep finds what is left
	bundle.Config.DiskMB = guest.VM.Config.DiskMB
	return packer.Container(ctx, bundle.Config, image.Created, func(read func(io.Reader) error) error {
		return guest.Explain(guest.PackRoot(ctx, read))
	})
}

// asReader shapes a helper in which nothing of the image runs.
func asReader(config *vm.Config) error {
	config.CPUs, config.MemoryMB, config.Display, config.Extras = 1, 512, vm.Display{}, vm.Extras{}
	config.Init, config.Process = "", vm.Process{}
	return nil
}

// Export writes a VM or a snapshot, as it is now, to one file.
func (h *Host) Export(ctx context.Context, source Source, path string) (packed oci.Packed, err error) {
	stage, bundle, err := h.disksOf(ctx, source)
	if err != nil {
		return packed, err
	}
	defer stage.Discard()
	err = hostfs.Replace(path, 0o600, func(file *os.File) (err error) {
		packed, err = oci.ToArchive(file, source.VM.Name, stage.Dir).Machine(ctx, stage.Dir, bundle)
		return err
	})
	return packed, err
}

// Exported is a file that Export wrote, perhaps on a stranger's host.
type Exported struct {
	// Name is the one that the VM had, if that is a valid name.
	Name string
	// Digest stands for all of its content.
	Digest string
	Config vm.Config
}

// Inspect reads what an exported file says of its VM.
func Inspect(ctx context.Context, path string) (Exported, error) {
	file, err := oci.OpenMachine(ctx, path)
	if err != nil {
		return Exported{}, err
	}
	defer file.Close()
	exported := Exported{Digest: file.Digest}
	if vm.CheckName(file.Tag) == nil {
		exported.Name = file.Tag
	}
	exported.Config, err = file.MachineConfig()
	return exported, err
}

// ImportConfig returns the configuration that an imported VM will have: its own
// sizes, this host's default network, and the caller's wishes.
func (h *Host) ImportConfig(b Blueprint, exported Exported) (vm.Config, error) {
	adjust := b.Adjust
	b.Adjust = func(config *vm.Config) error {
		config.DiskMB = cmp.Or(exported.Config.DiskMB, config.DiskMB)
		return adjust(config)
	}
	return h.Complete(b, exported.Config)
}

// Import makes a stopped VM of the exported file at path. record has all but its
// files and identity.
func (h *Host) Import(ctx context.Context, path string, inspected Exported, record store.Record) (*store.VM, error) {
	if err := cmp.Or(h.Home.CheckFree(record.Name), h.CheckMounts(record.Config)); err != nil {
		return nil, err
	}
	file, err := oci.OpenMachine(ctx, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Digest != inspected.Digest {
		return nil, errdefs.New(errdefs.WrongState, "%s changed while it was being read", path).WithHint("Wait until it is complete, and import it again.")
	}
	stage, err := h.Home.Stage()
	if err != nil {
		return nil, err
	}
	defer stage.Discard()
	bundle, err := file.Unpack(ctx, stage.Dir)
	if err != nil {
		return nil, err
	}
	// As an image's VM does, it gets this host's kernel and agent.
	o, err := h.open(ctx, Source{Frozen: &store.Frozen{Dir: stage.Dir, Bundle: bundle}})
	if err != nil {
		return nil, err
	}
	record.Source, record.Cloned = path, true
	v, claim, err := h.instantiate(ctx, o, record)
	if err != nil {
		return nil, err
	}
	return v, claim.Close()
}
