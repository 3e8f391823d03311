package machine

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// PushesDisk reports whether an image travels as a whole machine. Only one that
// boots Mirage's kernel can be a container image instead.
func PushesDisk(image store.Frozen, asked bool) bool {
	return asked || image.Config.Boot != vm.BootKernel
}

// Sent describes an export or a push.
type Sent struct {
	oci.Packed
	// Removed is what was taken out of the copy that left.
	Removed []wire.PrivateFile
	Notices []string
}

func (o *outgoing) sent(packed oci.Packed) Sent {
	notices := o.notices
	if o.bundle.Files.Unsynced {
		notices = append(notices, vm.UnsyncedBootNotice)
	}
	if o.MoreRemoved > 0 {
		notices = append(notices, fmt.Sprintf("%d more files were removed than are listed.", o.MoreRemoved))
	}
	return Sent{Packed: packed, Removed: o.Removed, Notices: notices}
}

// PushOptions are the choices of a push.
type PushOptions struct {
	// WholeDisk sends a machine, although the image could be a container image.
	WholeDisk bool
	// WithFreeSpace sends the volumes whose free space cannot be left out, whole.
	WithFreeSpace bool
}

// Push sends a local image to a registry, less all that is private to one machine.
func (h *Host) Push(ctx context.Context, image store.Frozen, ref oci.Reference, options PushOptions) (Sent, error) {
	stage, bundle, err := h.disksOf(ctx, Source{Name: ImageName(image), Frozen: &image})
	if err != nil {
		return Sent{}, err
	}
	defer stage.Discard()
	packer, err := oci.ToRegistry(ctx, ref, stage.Dir)
	if err != nil {
		return Sent{}, err
	}
	defer packer.Close()
	o := &outgoing{stage: stage, bundle: bundle, publish: true}
	if PushesDisk(image, options.WholeDisk) {
		keep, err := h.cleanWholeDisk(ctx, o, options.WithFreeSpace)
		if err != nil {
			return Sent{}, err
		}
		packed, err := packer.Machine(ctx, stage.Dir, o.bundle, keep)
		return o.sent(packed), err
	}

	o.asFiles = true
	helper, err := h.cleanInHelper(ctx, o)
	if err != nil {
		return Sent{}, err
	}
	defer helper.destroy() //nolint:errcheck // Sweep finds what is left
	// The files may be as large as the disk that the image's VMs get.
	config := bundle.Config
	config.DiskMB = max(config.DiskMB, h.Settings.Sizes.Linux.DiskMB)
	packed, err := packer.Container(ctx, config, image.Created, func(read func(io.Reader) error) error {
		return helper.Explain(helper.PackDisk(ctx, read))
	})
	return o.sent(packed), err
}

// Export writes a VM or a snapshot, as it is now, to one file. It leaves out Mirage's
// authority and the free space. withFreeSpace is that of PushOptions.
func (h *Host) Export(ctx context.Context, source Source, path string, withFreeSpace bool) (Sent, error) {
	stage, bundle, err := h.disksOf(ctx, source)
	if err != nil {
		return Sent{}, err
	}
	defer stage.Discard()
	o := &outgoing{stage: stage, bundle: bundle}
	var packed oci.Packed
	// The file comes first, so that a path that cannot be written costs no helper.
	err = partialfile.Replace(path, 0o600, func(file *os.File) error {
		keep, err := h.cleanWholeDisk(ctx, o, withFreeSpace)
		if err != nil {
			return err
		}
		packed, err = oci.ToArchive(file, source.VM.Name, stage.Dir).Machine(ctx, stage.Dir, o.bundle, keep)
		return err
	})
	return o.sent(packed), err
}
