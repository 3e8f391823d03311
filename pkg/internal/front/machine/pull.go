package machine

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A reference is no file name, so a pulled image is stored under a digest of it.
// The @ keeps that apart from users' names.
const pulledPrefix = "pulled@"

func pulledName(ref oci.Reference, arch api.Arch) string {
	return pulledPrefix + digestOf([]string{ref.String(), string(arch)})
}

// IsPulled reports whether an image came from a registry, and so can be had again.
func IsPulled(image store.Frozen) bool { return strings.HasPrefix(image.Name, pulledPrefix) }

// findReference resolves a name that no VM or local image has. An image that was
// pulled before is used without asking its registry. If the name is a near miss
// of a local one, or no reference at all, the answer is notFound.
func (h *Host) findReference(source Source, nearMiss bool, notFound *api.Error) (Source, error) {
	bare := vm.CheckName(source.Name) == nil
	ref, err := oci.ParseReference(source.Name)
	if err != nil && bare {
		return source, notFound
	} else if err != nil {
		return source, err
	}
	if image, err := h.Home.Images().Get(pulledName(ref, source.Arch)); err == nil {
		source.Name, source.Frozen = ref.String(), &image
		return source, nil
	}
	if bare && nearMiss {
		return source, notFound.WithHint("%s For Docker's official image, write %s.", notFound.Hint, ref)
	}
	if bare {
		source.unlessOfficial = notFound
	}
	source.Name, source.Pull = ref.String(), &ref
	return source, nil
}

// fetch makes or downloads an image that is not here yet.
func (h *Host) fetch(ctx context.Context, source Source) (store.Frozen, error) {
	if source.Pull == nil {
		return h.makeDefaultImage(ctx, source.Arch)
	}
	image, _, err := h.pull(ctx, *source.Pull, source.Arch, func(remote *oci.Image) error {
		return h.checkRunnable(ctx, remote)
	})
	local := source.unlessOfficial
	switch {
	case err == nil || local == nil:
		return image, err
	// Docker Hub says "unauthorized" of what does not exist.
	case errdefs.Is(err, api.CodeNotFound), errdefs.Is(err, api.CodeDenied):
		return image, errdefs.New(api.CodeNotFound, "%w, and %w", local, errdefs.From(err)).WithHint("%s", local.Hint)
	default:
		cause := errdefs.From(err)
		return image, errdefs.New(cause.Code, "%w, and %w", local, cause).WithHint("%s", cause.Hint)
	}
}

// Pull brings the local copy of ref up to date with its registry.
func (h *Host) Pull(ctx context.Context, ref oci.Reference, arch api.Arch) (image store.Frozen, changed bool, err error) {
	return h.pull(ctx, ref, arch, func(*oci.Image) error { return nil })
}

// checkRunnable spares the download of a whole VM that this host cannot start.
func (h *Host) checkRunnable(ctx context.Context, remote *oci.Image) error {
	if !remote.IsMachine() {
		return nil
	}
	config, err := remote.MachineConfig()
	if err != nil {
		return err
	}
	// The sizes are the caller's to choose.
	smallest := vm.Hardware{OS: config.OS, Arch: config.Arch, Boot: config.Boot, CPUs: 1, MemoryMB: 128}
	_, err = h.Probe(ctx, smallest)
	return err
}

// pull is Pull with a check of the image before its content is downloaded.
func (h *Host) pull(ctx context.Context, ref oci.Reference, arch api.Arch, check func(*oci.Image) error) (image store.Frozen, changed bool, err error) {
	name := pulledName(ref, arch)
	old, err := h.Home.Images().Get(name)
	if err == nil && ref.Pinned() {
		return old, false, nil
	}
	remote, err := oci.Find(ctx, ref, arch, h.Home.Cache)
	if err != nil {
		return store.Frozen{}, false, err
	}
	defer remote.Close()
	image, err = h.Home.Images().Ensure(ctx, name, remote.Digest, func(stage *store.Stage) (store.Frozen, error) {
		if err := check(remote); err != nil {
			return store.Frozen{}, err
		}
		remote.ResumeIn = h.Home.PrivateCache()
		bundle, err := remote.Unpack(ctx, stage.Dir)
		return imageOf(bundle, ref.String(), remote.Digest), err
	})
	if changed = err == nil && image.ID != old.ID; changed {
		h.forgetImage(ctx, old)
	}
	return image, changed, err
}

// PulledCopy returns the local copy of ref, and whether a pull would replace it. It
// returns nil if there is none that can be read.
func (h *Host) PulledCopy(ctx context.Context, ref oci.Reference, arch api.Arch) (local *store.Frozen, outdated bool, err error) {
	image, err := h.Home.Images().Get(pulledName(ref, arch))
	if err != nil {
		return nil, false, nil //nolint:nilerr // a pull mends a damaged copy
	}
	if ref.Pinned() {
		return &image, false, nil
	}
	remote, err := oci.Find(ctx, ref, arch, h.Home.Cache)
	if err != nil {
		return nil, false, err
	}
	defer remote.Close()
	return &image, remote.Digest != image.Digest, nil
}

// checkForeseen refuses a VM that is more than its profile was asked about. That
// happens when a reference, taken for a container image, was a whole machine.
func (h *Host) checkForeseen(b Blueprint, actual vm.Config) error {
	if b.Source.Pull == nil || b.Owner == "" {
		return nil
	}
	if foreseen, err := h.Config(b); err != nil || foreseen.Hardware == actual.Hardware {
		return err
	}
	return errdefs.New(api.CodeWrongState, "%s is now pulled, and needs other hardware than a container image does", b.Source.Name).
		WithHint("Repeat the call, so that your profile is checked against that hardware.")
}
