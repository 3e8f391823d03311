package create

import (
	"cmp"
	"context"
	"io"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/image/tart"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Exported is a VM from elsewhere: a file that an export wrote, perhaps on a stranger's
// host, or the folder of a Tart or Lume VM.
type Exported struct {
	// Name is the one that the VM had, if that is a valid name.
	Name string
	// Digest stands for Config, and for all the content of a file.
	Digest string
	Config vm.Config
}

// openedExport is an Exported whose disks can be read.
type openedExport struct {
	Exported
	io.Closer
	unpack func(ctx context.Context, dir string) (vm.Bundle, error)
}

func openExported(ctx context.Context, path string) (openedExport, error) {
	if tart.IsFolder(path) {
		folder, err := tart.Open(path)
		if err != nil {
			return openedExport{}, err
		}
		exported := Exported{Name: validName(filepath.Base(path)), Digest: folder.Digest, Config: folder.Bundle.Config}
		return openedExport{Exported: exported, Closer: folder, unpack: folder.CloneInto}, nil
	}
	file, err := oci.OpenMachine(ctx, path)
	if err != nil {
		return openedExport{}, err
	}
	config, err := file.MachineConfig()
	if err != nil {
		_ = file.Close()
		return openedExport{}, err
	}
	exported := Exported{Name: validName(file.Tag), Digest: file.Digest, Config: config}
	return openedExport{Exported: exported, Closer: file, unpack: file.Unpack}, nil
}

// validName returns name, or "" if no VM can have it.
func validName(name string) string {
	if vm.CheckName(name) != nil {
		return ""
	}
	return name
}

// Inspect reads what an exported file or a folder says of its VM.
func Inspect(ctx context.Context, path string) (Exported, error) {
	file, err := openExported(ctx, path)
	if err != nil {
		return Exported{}, err
	}
	defer file.Close()
	return file.Exported, nil
}

// ImportConfig returns the configuration that an imported VM will have: its own
// sizes, this host's default network, and the caller's wishes.
func (s *Service) ImportConfig(b blueprint.Blueprint, exported Exported) (vm.Config, error) {
	adjust := b.Adjust
	b.Adjust = func(config *vm.Config) error {
		// Complete has grown the disk to this host's default size, as it does for an image.
		config.DiskMB = cmp.Or(exported.Config.DiskMB, config.DiskMB)
		return adjust(config)
	}
	return s.Blueprints.Complete(b, exported.Config)
}

// Import makes a stopped VM of the exported file or the folder at path, which must still be
// what Inspect saw. record has all but its files and identity.
func (s *Service) Import(ctx context.Context, path string, inspected Exported, record store.Record) (*store.VM, error) {
	if err := s.checkRecord(record); err != nil {
		return nil, err
	}
	file, err := openExported(ctx, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Digest != inspected.Digest {
		return nil, errdefs.New(api.CodeWrongState, "%s changed while it was being read", path).
			WithHint("Wait until it is complete, and import it again.")
	}
	stage, err := s.Home.Stage()
	if err != nil {
		return nil, err
	}
	defer stage.Discard()
	bundle, err := file.unpack(ctx, stage.Dir)
	if err != nil {
		return nil, err
	}
	// As an image's VM does, it gets this host's kernel and agent.
	unpacked := store.Frozen{Dir: stage.Dir, Bundle: bundle}
	base, err := s.Blueprints.Open(ctx, blueprint.Source{Frozen: &unpacked})
	if err != nil {
		return nil, err
	}
	record.Source = path
	record.Cloned = true
	v, claim, err := s.VMs.Instantiate(ctx, base, record)
	if err != nil {
		return nil, err
	}
	return v, claim.Close()
}
