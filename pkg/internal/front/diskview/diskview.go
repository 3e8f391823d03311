// Package diskview reads snapshots and the disks of VMs without changing them. The host never
// parses a guest's file system, so a helper VM does that. The helper has no network and no
// mounts, writes only to a copy, and runs no program of the disk.
package diskview

import (
	"context"
	"errors"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/helpervm"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service reads the disks of one home.
type Service struct {
	Home       store.Home
	VMs        *machine.Service
	Blueprints *blueprint.Service
	Helpers    *helpervm.Service
	Warm       *warm.Service
}

// helperHardware leaves room for a list of treediff.MaxChanges.
var helperHardware = vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: 768}

// sizeStep is what the size of an attached disk is rounded up to. A saved memory knows how large
// its disks are, so this lets one template serve nearly all. The added part takes no space.
const sizeStep = 1 << 40

// helperSlots bounds the helpers of this process, since no quota counts them. Further calls wait.
var helperSlots = make(slots, 4)

// slots has an element for each that is taken.
type slots chan struct{}

func (s slots) take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s slots) free() { <-s }

// Read runs use with an agent whose root folder is the disk.
func (s *Service) Read(ctx context.Context, d Disk, use func(*agentclient.Client) error) error {
	return s.inHelper(ctx, []Disk{d}, use)
}

// Compare is Read for the disk after, with an agent that can also compare it with before.
func (s *Service) Compare(ctx context.Context, before, after Disk, use func(*agentclient.Client) error) error {
	return s.inHelper(ctx, []Disk{after, before}, use)
}

func (s *Service) inHelper(ctx context.Context, disks []Disk, use func(*agentclient.Client) error) (err error) {
	if err := helperSlots.take(ctx); err != nil {
		return err
	}
	defer helperSlots.free()
	helper, err := s.start(ctx, disks)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := helper.Close(); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
	}()

	request := wire.EnterDisk{Process: disks[0].Bundle.Config.Process}
	// A comparison skips those paths itself.
	if len(disks) == 1 {
		for _, volume := range disks[0].Bundle.Config.Volumes {
			request.Covered = append(request.Covered, volume.Guest)
		}
	}
	for _, d := range disks {
		synced := d.Bundle.Memory != nil && !d.Bundle.Files.Unsynced
		request.Disks = append(request.Disks, wire.AttachedDisk{Synced: synced})
	}
	if err := helper.EnterDisk(ctx, request); err != nil {
		return helper.Explain(err)
	}
	if err := use(helper.Client); err != nil {
		return helper.Explain(err)
	}
	return helper.Explain(helper.CheckDisk(ctx))
}

// start returns a ready helper with copies of the disks.
func (s *Service) start(ctx context.Context, disks []Disk) (*warm.Scratch, error) {
	source, err := s.Blueprints.DefaultSource(vm.HostArch)
	if err != nil {
		return nil, err
	}
	base, err := s.Blueprints.Open(ctx, source)
	if err != nil {
		return nil, err
	}
	defer base.Close()
	adjust := func(config *vm.Config) error {
		config.CPUs = helperHardware.CPUs
		config.MemoryMB = helperHardware.MemoryMB
		config.Network = vm.Network{Mode: api.NetNone}
		return nil
	}
	blank, err := s.Blueprints.Record(blueprint.Blueprint{Source: source, Adjust: adjust}, base)
	if err != nil {
		return nil, err
	}
	blank.Role = store.Helper

	size, err := attachedSize(disks)
	if err != nil {
		return nil, err
	}
	// Every helper has two disks, so that reading and comparing share a template.
	for range 2 {
		path := disks[0].stage.Path(disk.NewRawName())
		if err := disk.WriteBlank(path, size); err != nil {
			return nil, err
		}
		blank.Attached = append(blank.Attached, path)
	}
	record := blank
	record.Attached = slices.Clone(blank.Attached)
	for i, d := range disks {
		name, err := s.Helpers.CopyDiskGrown(ctx, helperHardware, d.Dir(), d.Bundle.Files.Disk, size)
		if err != nil {
			return nil, err
		}
		record.Attached[i] = d.stage.Path(name)
	}
	return s.Warm.Helper(ctx, base, record, blank)
}

// attachedSize returns the one size that the disks have in the helper.
func attachedSize(disks []Disk) (int64, error) {
	var largest int64
	for _, d := range disks {
		size, err := disk.Size(d.stage.Path(d.Bundle.Files.Disk))
		if err != nil {
			return 0, err
		}
		largest = max(largest, size)
	}
	return (largest + sizeStep - 1) / sizeStep * sizeStep, nil
}
