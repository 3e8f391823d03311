package machine

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// DefaultImage always exists: it is made on first use.
const DefaultImage = "default"

// Source is what a VM can be made from. Finding one changes nothing.
type Source struct {
	// Name is the canonical form of what the user wrote.
	Name string
	// VM is set for a VM, and for one of its snapshots.
	VM *store.VM
	// Frozen is set for a snapshot, and for an image that is here already.
	Frozen *store.Frozen
	// Arch is the architecture asked of an image.
	Arch api.Arch
	// Pull is set for an image that has to come from a registry.
	Pull *oci.Reference

	// unlessOfficial is the answer for a bare word that Docker Hub does not know.
	unlessOfficial *api.Error
}

// FindSource resolves a VM, VM@SNAPSHOT, a local image or an OCI reference, in that
// order. find looks up VMs, so that the caller decides which ones exist.
func (h *Host) FindSource(name string, arch api.Arch, find func(string) (*store.VM, error)) (Source, error) {
	source := Source{Name: cmp.Or(name, DefaultImage), Arch: cmp.Or(arch, vm.HostArch)}
	vmName, snapshot, hasSnapshot := strings.Cut(source.Name, "@")
	if vm.CheckName(vmName) != nil || strings.Contains(snapshot, ":") || name == "" {
		return h.findImage(source, nil)
	}
	v, err := find(vmName)
	if errdefs.Is(err, api.CodeNotFound) && !hasSnapshot {
		return h.findImage(source, find)
	} else if err != nil {
		return source, err
	}
	source.Name, source.VM = v.Name, v
	if !hasSnapshot {
		return source, v.Err
	}
	frozen, err := v.Snapshots().Get(snapshot)
	source.Name, source.Frozen = v.Name+"@"+frozen.Name, &frozen
	return source, err
}

func (h *Host) findImage(source Source, find func(string) (*store.VM, error)) (Source, error) {
	isDefault := strings.EqualFold(source.Name, DefaultImage)
	stored := source.Name
	if isDefault {
		source.Name, stored = DefaultImage, defaultImageName(source.Arch)
	}
	frozen, err := h.Home.Images().Get(stored)
	switch {
	case err == nil:
		source.Frozen = &frozen
		return source, nil
	case !errdefs.Is(err, api.CodeNotFound):
		return source, err
	case isDefault:
		return source, nil
	}
	suggestion := suggest.Name(source.Name, h.localNames(find))
	return h.findReference(source, suggestion != "", errdefs.New(api.CodeNotFound, "there is no VM or image %.80q", source.Name).
		WithHint("%sSee `mirage ls` (vm_list) and `mirage image ls` (image_list).", suggestion))
}

// localNames lists what a bare word could have been a typo of.
func (h *Host) localNames(find func(string) (*store.VM, error)) []string {
	names := h.Home.Images().Names()
	if !slices.Contains(names, DefaultImage) {
		names = append(names, DefaultImage)
	}
	for _, name := range h.Home.Names() {
		if find == nil {
			break
		}
		if v, err := find(name); err == nil {
			names = append(names, v.Name)
		}
	}
	return names
}

// Blueprint says what VM to make.
type Blueprint struct {
	Source Source
	// Adjust applies the caller's wishes to the source's configuration.
	Adjust func(*vm.Config) error
	// Network is the mode of a VM whose source, an image, has none.
	Network api.NetworkMode
	Owner   string
}

// Config returns the configuration that the VM will have.
func (h *Host) Config(b Blueprint) (vm.Config, error) {
	inherited := vm.Config{Hardware: vm.Hardware{OS: api.Linux, Arch: b.Source.Arch, Boot: vm.BootKernel}, Agent: true}
	switch {
	case b.Source.Frozen != nil:
		inherited = b.Source.Frozen.Config
	case b.Source.VM != nil:
		inherited = b.Source.VM.Config
		inherited.Hardware = b.Source.VM.Hardware()
	}
	return h.Complete(b, inherited)
}

// Complete fills the gaps in an inherited configuration from the settings, and
// applies the blueprint to it.
func (h *Host) Complete(b Blueprint, config vm.Config) (vm.Config, error) {
	size := h.Settings.Sizes.Linux
	switch {
	case config.OS == api.MacOS:
		size = h.Settings.Sizes.MacOS
	case b.Source.VM == nil && b.Source.Name == DefaultImage:
		size = h.Settings.Sizes.Default
	}
	smallest := config.DiskMB
	config.CPUs = cmp.Or(config.CPUs, max(size.CPUs, config.Mac.MinCPUs))
	config.MemoryMB = cmp.Or(config.MemoryMB, max(size.MemoryMB, config.Mac.MinMemoryMB))
	if b.Source.VM == nil && (config.OS != api.MacOS || smallest == 0) {
		config.DiskMB = max(smallest, size.DiskMB)
	}
	config.Network.Mode = cmp.Or(config.Network.Mode, b.Network, h.Settings.Network)
	var err error
	if b.Adjust != nil {
		err = b.Adjust(&config)
	}
	return config, errors.Join(err, CheckGrowth(smallest, config.DiskMB), CheckMinimum(config))
}

// CheckMinimum refuses less hardware than a macOS guest boots with.
func CheckMinimum(config vm.Config) error {
	mac := config.Mac
	if config.CPUs < mac.MinCPUs || config.MemoryMB < mac.MinMemoryMB {
		return errdefs.New(api.CodeInvalidArgument, "this macOS needs at least %d CPUs and %d MiB of memory", mac.MinCPUs, mac.MinMemoryMB).
			WithHint("Ask for more with --cpus (cpus) and --memory (memory_mb).")
	}
	return nil
}

// CheckGrowth refuses to shrink a disk.
func CheckGrowth(fromMB, toMB int) error {
	if toMB < fromMB {
		return errdefs.New(api.CodeInvalidArgument, "a disk of %s cannot shrink", vm.FormatBytes(int64(fromMB)<<20)).
			WithHint("Ask for at least that. A disk takes only the space that its data needs.")
	}
	return nil
}
