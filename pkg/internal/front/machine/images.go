package machine

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/image/tart"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ImageName returns the name by which users know an image.
func ImageName(image store.Frozen) string {
	if IsPulled(image) && image.Err == nil {
		return image.Origin
	}
	if name, _, _ := strings.Cut(image.Name, "@"); name == DefaultImage {
		return name
	}
	return image.Name
}

// FindImage returns the local image with a name or a reference, whether or not it
// can be read. An empty arch prefers the host's.
func (h *Host) FindImage(name string, arch api.Arch) (store.Frozen, error) {
	spellings := []string{name}
	var pulled []string
	if ref, err := oci.ParseReference(name); err == nil {
		spellings = append(spellings, ref.String())
		pulled = []string{pulledName(ref, api.AMD64), pulledName(ref, api.ARM64)}
	}
	images := h.imagesStoredAs(name, pulled)
	for _, spelling := range spellings {
		var found *store.Frozen
		for _, image := range images {
			named := ImageName(image) == spelling || !IsPulled(image) && strings.EqualFold(ImageName(image), spelling)
			if named && (image.Config.Arch == arch || arch == "" && (found == nil || image.Config.Arch == vm.HostArch)) {
				found = &image
			}
		}
		if found != nil {
			return *found, nil
		}
	}
	var names []string
	for _, stored := range h.Home.Images().Names() {
		image := store.Frozen{Name: stored}
		if IsPulled(image) {
			image = h.Home.Images().Read(stored)[0]
		}
		names = append(names, ImageName(image))
	}
	return store.Frozen{}, errdefs.New(api.CodeNotFound, "there is no local image %.200q", name).
		WithHint("%sSee them with `mirage image ls` (image_list).", suggest.Name(name, slices.Compact(names)))
}

// imagesStoredAs reads only the images that a name could mean, so that a command with many
// names does not read every image for each.
func (h *Host) imagesStoredAs(name string, pulled []string) []store.Frozen {
	shelf := h.Home.Images()
	if name != DefaultImage && shelf.Has(name) {
		pulled = slices.DeleteFunc(pulled, func(stored string) bool { return !shelf.Has(stored) })
		return shelf.Read(append(pulled, name)...)
	}
	return shelf.Read(slices.DeleteFunc(shelf.Names(), func(stored string) bool {
		withoutArch, _, _ := strings.Cut(stored, "@")
		return stored != name && !strings.EqualFold(withoutArch, name) && !slices.Contains(pulled, stored)
	})...)
}

// ImageUsers returns the VMs that were made from an image, directly or as clones.
func (h *Host) ImageUsers(image store.Frozen) []*store.VM {
	if image.Files.Disk == "" {
		return nil
	}
	users := slices.DeleteFunc(h.Home.Holders(filepath.Join(image.Dir, image.Files.Disk)), func(v *store.VM) bool {
		// The VM that an image was committed from has its layers too, but is older.
		return !v.Listed() || v.Created.Before(image.Created)
	})
	slices.SortFunc(users, func(a, b *store.VM) int { return strings.Compare(a.Name, b.Name) })
	return users
}

// NewImage says under which name to keep an image.
type NewImage struct {
	Name string
	// Replace lets it take the place of an image with that name.
	Replace bool
	// Only, if set, is the one image whose place it may take.
	Only  *store.Frozen
	Owner string
	// Network, unless it is zero, is inherited by the image's VMs.
	Network vm.Network
}

// CheckNewImage refuses a name before work is spent on it.
func (h *Host) CheckNewImage(image NewImage) error {
	if err := vm.CheckName(image.Name); err != nil {
		return err
	}
	if strings.EqualFold(image.Name, DefaultImage) {
		return errdefs.New(api.CodeAlreadyExists, "the name %q is that of the built-in image", image.Name).WithHint("Pick another name.")
	}
	if err := h.Home.Images().CheckFree(image.Name); err != nil && !image.Replace {
		return errdefs.From(err).WithHint("Pick another name, or pass --replace (replace). VMs made from the old image are unharmed.")
	}
	return nil
}

// ImportImage makes an image of an OCI layout, a docker-save archive, a root tar or
// the folder of a Tart or Lume VM. init, if not empty, is the program that its VMs boot.
func (h *Host) ImportImage(ctx context.Context, file string, choice oci.Choice, init string, as NewImage) (store.Frozen, error) {
	stage, err := h.Home.Stage()
	if err != nil {
		return store.Frozen{}, err
	}
	defer stage.Discard()
	image, err := unpackFile(ctx, file, choice, stage)
	if err != nil {
		return store.Frozen{}, err
	}
	if init != "" {
		image.Config.Init = init
	}
	return h.putImage(ctx, stage, image, as)
}

func unpackFile(ctx context.Context, file string, choice oci.Choice, stage *store.Stage) (store.Frozen, error) {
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
	return imageOf(bundle, file, archive.Digest), err
}

// imageOf leaves CPUs and memory to this host's settings, whatever the image's maker had.
func imageOf(bundle vm.Bundle, origin, digest string) store.Frozen {
	bundle.Config.CPUs, bundle.Config.MemoryMB = 0, 0
	return store.Frozen{Origin: origin, Digest: digest, Bundle: bundle}
}

// Commit makes an image of a VM's disk as it is now. The image keeps the VM's
// hardware and defaults for commands, and none of its access to the host.
func (h *Host) Commit(ctx context.Context, source Source, as NewImage) (store.Frozen, error) {
	stage, bundle, err := h.disksOf(ctx, source)
	if err != nil {
		return store.Frozen{}, err
	}
	defer stage.Discard()
	return h.putImage(ctx, stage, store.Frozen{Origin: source.Name, Bundle: bundle}, as)
}

// disksOf returns a stage with the disk and NVRAM of a VM, a snapshot or a local
// image, and a bundle that boots cold from them.
func (h *Host) disksOf(ctx context.Context, source Source) (*store.Stage, vm.Bundle, error) {
	var o origin
	if source.Frozen != nil {
		o = frozenOrigin(*source.Frozen) // open would also fetch a kernel
	} else {
		var err error
		if o, err = h.open(ctx, source); err != nil {
			return nil, vm.Bundle{}, err
		}
		defer o.close()
	}
	config := o.bundle.Config
	bundle := vm.Bundle{
		Config:   vm.Config{Hardware: config.Hardware, Agent: config.Agent, Init: config.Init, Process: config.Process},
		Identity: o.bundle.Identity.OfDisk(),
		Files:    vm.Files{Disk: o.bundle.Files.Disk, NVRAM: o.bundle.Files.NVRAM, Unsynced: o.bundle.Files.Unsynced},
	}
	bundle.Config.AgentPending = config.AgentPending
	bundle.Config.Mac = vm.Mac{MinCPUs: config.Mac.MinCPUs, MinMemoryMB: config.Mac.MinMemoryMB}
	bundle.Config.Extras = vm.Extras{Rosetta: config.Extras.Rosetta, Nested: config.Extras.Nested}
	stage, err := h.Home.Stage()
	if err != nil {
		return nil, bundle, err
	}
	if err := store.Link(o.dir, stage.Dir, bundle); err != nil {
		stage.Discard()
		return nil, bundle, err
	}
	return stage, bundle, nil
}

func (h *Host) putImage(ctx context.Context, stage *store.Stage, image store.Frozen, as NewImage) (store.Frozen, error) {
	old, _ := h.Home.Images().Get(as.Name)
	image.Name, image.Owner, image.Config.Network = as.Name, as.Owner, as.Network
	var err error
	if as.Only != nil {
		image, err = h.Home.Images().Replace(ctx, stage, image, *as.Only)
	} else {
		image, err = h.Home.Images().Put(ctx, stage, image, as.Replace)
	}
	if err == nil {
		h.forgetImage(ctx, old)
	}
	return image, err
}

// FreedBy returns about how many bytes deleting an image would free.
func (h *Host) FreedBy(image store.Frozen) int64 {
	// Its templates and spares go with it, so their links to its files do not keep those.
	going := []string{image.Dir}
	for _, template := range h.Home.Templates().List() {
		if template.Origin == image.ID {
			going = append(going, template.Dir)
		}
	}
	for _, v := range h.Home.Scratch() {
		if _, err := os.Stat(v.Path(image.Files.Disk)); image.Files.Disk != "" && err == nil && !v.Listed() {
			going = append(going, v.Dir)
		}
	}
	return hostfs.Exclusive(going...)
}

// RemoveImage deletes an image. VMs that were made from it are unharmed.
func (h *Host) RemoveImage(ctx context.Context, image store.Frozen) error {
	defer h.Spares.dropOrphans()
	return h.Home.Images().RemoveEntry(ctx, image)
}

// forgetImage frees the templates and spares of an image that was replaced.
func (h *Host) forgetImage(ctx context.Context, old store.Frozen) {
	if old.ID == "" {
		return
	}
	for _, template := range h.Home.Templates().List() {
		if template.Origin == old.ID {
			_ = h.Home.Templates().Remove(ctx, template.Name) // eviction gets what stays
		}
	}
	h.Spares.dropOrphans()
}
