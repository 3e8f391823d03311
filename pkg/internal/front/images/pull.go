package images

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A reference is no file name, so a pulled image is stored under a digest of it.
// The @ keeps that apart from users' names.
const pulledPrefix = "pulled@"

func pulledName(ref oci.Reference, arch api.Arch) string {
	return pulledPrefix + store.DigestName([]string{ref.String(), string(arch)})
}

// IsPulled reports whether an image came from a registry, and so can be had again.
func IsPulled(image store.Frozen) bool { return strings.HasPrefix(image.Name, pulledPrefix) }

// GetPulled returns the local copy of ref, without asking its registry.
func (s *Service) GetPulled(ref oci.Reference, arch api.Arch) (store.Frozen, error) {
	return s.Home.Images().Get(pulledName(ref, arch))
}

// Pull brings the local copy of ref up to date with its registry, and reports whether
// that changed it.
func (s *Service) Pull(ctx context.Context, ref oci.Reference, arch api.Arch) (store.Frozen, bool, error) {
	return s.pull(ctx, ref, arch, func(*oci.Image) error { return nil })
}

// PullToRun is Pull for an image that a VM is about to be made from. It refuses, before
// the download, a whole VM that this host cannot start.
func (s *Service) PullToRun(ctx context.Context, ref oci.Reference, arch api.Arch) (store.Frozen, error) {
	image, _, err := s.pull(ctx, ref, arch, func(remote *oci.Image) error {
		return s.checkRunnable(ctx, remote)
	})
	return image, err
}

func (s *Service) checkRunnable(ctx context.Context, remote *oci.Image) error {
	if !remote.IsMachine() {
		return nil
	}
	guest, err := remote.MachineConfig()
	if err != nil {
		return err
	}
	// The sizes are the caller's to choose, so they must not be what fails.
	smallest := vm.Hardware{OS: guest.OS, Arch: guest.Arch, Boot: guest.Boot, CPUs: 1, MemoryMB: 128}
	_, err = s.Spawner.Probe(ctx, smallest)
	return err
}

// pull is Pull with a check of the image before its content is downloaded.
func (s *Service) pull(
	ctx context.Context, ref oci.Reference, arch api.Arch, check func(*oci.Image) error,
) (image store.Frozen, changed bool, err error) {
	old, err := s.GetPulled(ref, arch)
	if err == nil && ref.Pinned() {
		return old, false, nil
	}
	remote, err := s.Registries.Find(ctx, ref, arch)
	if err != nil {
		return store.Frozen{}, false, err
	}
	defer remote.Close()
	unpack := func(stage *store.Stage) (store.Frozen, error) {
		if err := check(remote); err != nil {
			return store.Frozen{}, err
		}
		remote.ResumeIn = s.Home.PrivateCache()
		bundle, err := remote.Unpack(ctx, stage.Dir)
		image := imageOf(bundle, ref.String(), remote.Digest)
		image.Layering = remote.Layering()
		return image, err
	}
	image, err = s.Home.Images().Ensure(ctx, pulledName(ref, arch), remote.Digest, unpack)
	if err != nil || image.ID == old.ID {
		return image, false, err
	}
	s.forgetReplaced(ctx, old)
	return image, true, nil
}

// PulledCopy returns the local copy of ref, and whether a pull would replace it. It
// returns nil if there is none that can be read.
func (s *Service) PulledCopy(
	ctx context.Context, ref oci.Reference, arch api.Arch,
) (local *store.Frozen, outdated bool, err error) {
	image, err := s.GetPulled(ref, arch)
	if err != nil {
		return nil, false, nil //nolint:nilerr // a pull mends a damaged copy
	}
	if ref.Pinned() {
		return &image, false, nil
	}
	remote, err := s.Registries.Find(ctx, ref, arch)
	if err != nil {
		return nil, false, err
	}
	defer remote.Close()
	return &image, remote.Digest != image.Digest, nil
}
