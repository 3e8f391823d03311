// Package blueprint works out what a new VM will be. It finds the source that a name means,
// gets that ready to be copied, and completes the VM's configuration from the source, the
// host's settings and the caller's wishes.
package blueprint

import (
	"cmp"
	"errors"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service resolves blueprints in one home.
type Service struct {
	Home   store.Home
	VMs    *machine.Service
	Images *images.Service
	// Sizes and Network are the settings that fill the gaps in a configuration.
	Sizes   config.Sizes
	Network api.NetworkMode
}

// Blueprint says what VM to make.
type Blueprint struct {
	Source Source
	// Adjust applies the caller's wishes to the source's configuration.
	Adjust func(*vm.Config) error
	// Check may refuse the final configuration. Unlike Adjust, it never sees the guess that stands
	// for an image which is still to be pulled.
	Check func(vm.Config) error
	// Network is the mode of a VM whose source, an image, has none.
	Network api.NetworkMode
	Owner   string
	// Checkpoints is how many the VM keeps. No source passes its own setting on.
	Checkpoints int
	// Warm asks that a kept VM carry on from a warm template, as a run does, and need no boot.
	Warm bool
}

// Config returns the configuration that the VM will have. An image that is still to be
// pulled is taken for a container image.
func (s *Service) Config(b Blueprint) (vm.Config, error) {
	var inherited vm.Config
	switch {
	case b.Source.Frozen != nil:
		inherited = b.Source.Frozen.Config
	case b.Source.VM != nil:
		inherited = b.Source.VM.Config
		inherited.Hardware = b.Source.VM.Hardware()
	default:
		inherited.Hardware = vm.Hardware{OS: api.Linux, Arch: b.Source.Arch, Boot: vm.BootKernel}
		inherited.Agent = true
	}
	return s.Complete(b, inherited)
}

// Complete fills the gaps in an inherited configuration from the settings, and applies the
// blueprint to it. The error names all that is wrong with the result.
func (s *Service) Complete(b Blueprint, inherited vm.Config) (vm.Config, error) {
	size := s.defaultSize(b.Source, inherited.System())
	completed := inherited
	completed.CPUs = cmp.Or(inherited.CPUs, max(size.CPUs, inherited.Mac.MinCPUs))
	completed.MemoryMB = cmp.Or(inherited.MemoryMB, max(size.MemoryMB, inherited.Mac.MinMemoryMB))
	isInstalled := inherited.System().InstalledByHypervisor && inherited.DiskMB != 0
	if b.Source.VM == nil && !isInstalled {
		completed.DiskMB = max(inherited.DiskMB, size.DiskMB)
	}
	completed.Network.Mode = cmp.Or(inherited.Network.Mode, b.Network, s.Network)
	completed.Volumes = vm.CopiesOf(inherited.Volumes)

	var adjustErr error
	if b.Adjust != nil {
		adjustErr = b.Adjust(&completed)
	}
	growthErr := CheckGrowth(inherited.DiskMB, completed.DiskMB)
	return completed, errors.Join(adjustErr, growthErr, CheckMinimum(completed))
}

func (s *Service) defaultSize(source Source, system vm.System) config.Size {
	switch {
	case system.NeedsLargeMachine:
		return s.Sizes.MacOS
	case source.VM == nil && source.Name == images.Default:
		return s.Sizes.Default
	}
	return s.Sizes.Linux
}

// Record returns the record of a VM that is made from base, which is the blueprint's
// opened source. It has no name and no files yet.
func (s *Service) Record(b Blueprint, base machine.Base) (store.Record, error) {
	completed, err := s.Complete(b, base.Bundle.Config)
	if err != nil {
		return store.Record{}, err
	}
	if err := s.VMs.CheckMounts(completed); err != nil {
		return store.Record{}, err
	}
	if err := s.checkAsAuthorized(b, completed); err != nil {
		return store.Record{}, err
	}
	if b.Check != nil {
		if err := b.Check(completed); err != nil {
			return store.Record{}, err
		}
	}
	record := store.Record{Source: b.Source.Name, Owner: b.Owner, Cloned: true}
	record.Config = completed
	record.Checkpoints.Keep = b.Checkpoints
	return record, nil
}

// checkAsAuthorized refuses hardware and services that the caller's profile was not asked about.
// That happens when a reference, which Config took for a container image, was a whole machine.
func (s *Service) checkAsAuthorized(b Blueprint, actual vm.Config) error {
	if b.Source.Pull == nil || b.Owner == "" {
		return nil
	}
	authorized, err := s.Config(b)
	if err != nil {
		return err
	}
	if authorized.Hardware == actual.Hardware && slices.Equal(authorized.Services, actual.Services) {
		return nil
	}
	const format = "%s is now pulled, and has other hardware or services than a container image does"
	return errdefs.New(api.CodeWrongState, format, b.Source.Name).
		WithHint("Repeat the call, so that your profile is checked against those.")
}

// CheckMinimum refuses less hardware than a macOS guest boots with.
func CheckMinimum(wanted vm.Config) error {
	mac := wanted.Mac
	if wanted.CPUs < mac.MinCPUs || wanted.MemoryMB < mac.MinMemoryMB {
		return errdefs.New(api.CodeInvalidArgument, "this macOS needs at least %d CPUs and %d MiB of memory",
			mac.MinCPUs, mac.MinMemoryMB).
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
