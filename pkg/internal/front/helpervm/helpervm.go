// Package helpervm boots helper VMs. A helper is a throw-away Linux VM that mounts another
// VM's disk, because the host never reads a file system that a guest has written.
package helpervm

import (
	"context"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service starts helpers.
type Service struct {
	Spawner    *spawn.Service
	VMs        *machine.Service
	Blueprints *blueprint.Service
}

// CopyDisk puts a copy-on-write copy beside the disk called top in dir, for a helper with the
// given hardware. In a VM's folder, RemoveUnusedFiles deletes the copy unless the record
// names it by then.
func (s *Service) CopyDisk(ctx context.Context, helper vm.Hardware, dir, top string) (name string, err error) {
	return s.CopyDiskGrown(ctx, helper, dir, top, 0)
}

// CopyDiskGrown is CopyDisk for a copy that has at least minSize bytes.
func (s *Service) CopyDiskGrown(
	ctx context.Context, helper vm.Hardware, dir, top string, minSize int64,
) (name string, err error) {
	probed, err := s.Spawner.Probe(ctx, helper)
	if err != nil {
		return "", err
	}
	original := filepath.Join(dir, top)
	size, err := disk.Size(original)
	if err != nil {
		return "", err
	}
	size = max(size, minSize)
	if probed.Overlays {
		name = disk.NewOverlayName()
		return name, disk.NewOverlay(filepath.Join(dir, name), top, size)
	}
	name = disk.NewRawName()
	if err := hostfs.Clone(original, filepath.Join(dir, name)); err != nil {
		return "", err
	}
	return name, os.Truncate(filepath.Join(dir, name), size)
}

// Start boots the blueprint with no network, and with the attached disks as its third and later ones.
// The helper lives until the caller destroys it, or this process ends.
func (s *Service) Start(ctx context.Context, b blueprint.Blueprint, attached ...string) (*machine.Guest, error) {
	base, err := s.Blueprints.Open(ctx, b.Source)
	if err != nil {
		return nil, err
	}
	defer base.Close()
	b.Network = api.NetNone
	record, err := s.Blueprints.Record(b, base)
	if err != nil {
		return nil, err
	}
	record.Role = store.Helper
	record.Attached = attached
	step := progress.Begin(ctx, "Starting a helper VM", 0)
	defer step.End()
	return s.VMs.LaunchReady(ctx, base, record, control.Launch{})
}
