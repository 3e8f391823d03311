package images

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/image/tart"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Target says under which name to keep a new image.
type Target struct {
	// Name may have any spelling that CanonicalName takes.
	Name string
	// Replace lets it take the place of an image with that name.
	Replace bool
	// Only, if set, is the one image whose place it may take.
	Only  *store.Frozen
	Owner string
	// Network, unless it is zero, is inherited by the image's VMs.
	Network vm.Network
}

// CheckTarget refuses a name before work is spent on it.
func (s *Service) CheckTarget(target Target) error {
	name, err := CanonicalName(target.Name)
	if err != nil {
		return err
	}
	if IsDefault(name) {
		return errdefs.New(api.CodeAlreadyExists, "the name %q is that of the built-in image", target.Name).
			WithHint("Pick another name.")
	}
	if old, _ := s.GetLocal(name); old.Name != "" && !target.Replace { // a damaged one has a name too
		return takenError(Name(old))
	}
	return nil
}

func takenError(name string) error {
	return errdefs.New(api.CodeAlreadyExists, "the image %q exists already", name).
		WithHint("Pick another name, or pass --replace (replace). VMs made from the old image are unharmed.")
}

// Add commits a stage, which holds the files of image, as a local image.
func (s *Service) Add(
	ctx context.Context, stage *store.Stage, image store.Frozen, target Target,
) (added store.Frozen, err error) {
	image.Name, err = storedName(target.Name)
	if err != nil {
		return store.Frozen{}, err
	}
	old, _ := s.GetLocal(target.Name) // there may be none
	image.Owner = target.Owner
	image.Config.Network = target.Network
	if target.Only != nil {
		added, err = s.Home.Images().Replace(ctx, stage, image, *target.Only)
	} else {
		added, err = s.Home.Images().Put(ctx, stage, image, target.Replace)
	}
	if errdefs.Is(err, api.CodeAlreadyExists) {
		return added, takenError(Name(image))
	}
	if err != nil {
		return added, err
	}
	s.forgetReplaced(ctx, old)
	return added, nil
}

// Import makes an image of an OCI layout, a docker-save archive, a root tar or
// the folder of a Tart or Lume VM. init, if not empty, is the program that its VMs boot.
func (s *Service) Import(
	ctx context.Context, source ImportSource, choice oci.Selector, init string, target Target,
) (store.Frozen, error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return store.Frozen{}, err
	}
	defer stage.Discard()
	image, err := source.unpack(ctx, choice, stage)
	if err != nil {
		return store.Frozen{}, err
	}
	if init != "" {
		image.Config.Init = init
	}
	return s.Add(ctx, stage, image, target)
}

func unpackFile(ctx context.Context, file string, choice oci.Selector, stage *store.Stage) (store.Frozen, error) {
	if tart.IsFolder(file) {
		folder, err := tart.Open(file)
		if err != nil {
			return store.Frozen{}, err
		}
		defer folder.Close()
		bundle, err := folder.CloneInto(ctx, stage.Dir)
		return imageOf(bundle, file, ""), err
	}
	archive, err := oci.OpenArchive(ctx, file, stage.Dir, choice)
	if err != nil {
		return store.Frozen{}, err
	}
	defer archive.Close()
	bundle, err := archive.Unpack(ctx, stage.Dir)
	image := imageOf(bundle, file, archive.Digest)
	image.Layering = archive.Layering()
	return image, err
}

// imageOf leaves CPUs and memory to this host's settings, whatever the image's maker had.
func imageOf(bundle vm.Bundle, origin, digest string) store.Frozen {
	bundle.Config.CPUs = 0
	bundle.Config.MemoryMB = 0
	return store.Frozen{Origin: origin, Digest: digest, Bundle: bundle}
}
