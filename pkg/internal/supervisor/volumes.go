package supervisor

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A volume that the guest writes has its layers in the volume's folder. For a copy or a
// read-only volume they are linked into the VM's folder, and the guest gets a layer of its own
// there. So it can replay a journal that a crash has left, and still cannot change the volume.

// takeVolumes attaches the VM's volumes to it, unless another VM has one of them.
func (s *Supervisor) takeVolumes() error {
	return s.withVM(func(v *store.VM) (err error) {
		s.volumes, err = v.TakeVolumes(s.life)
		return err
	})
}

// checkVolumes refuses a saved memory if a volume has changed since, as it can while the VM is
// in the trash. The guest's caches would then destroy the file system.
func (s *Supervisor) checkVolumes() error {
	record := s.record()
	for i, named := range record.Config.Volumes {
		saved := record.DiskOfVolume(named.ID)
		changed := named.IsWritten() && (s.volumes[i].Disk != saved || s.volumes[i].Writable)
		if saved == "" || changed {
			return fmt.Errorf("%w: the volume %s has changed since it was saved", hypervisor.ErrRestore, named.Name)
		}
	}
	return nil
}

// thawVolumes gives each volume a layer that the guest may write. It returns the VM's
// VolumeDisks for the time that it runs.
func (s *Supervisor) thawVolumes(record store.Record, restores bool) ([]vm.VolumeDisk, error) {
	var own []vm.VolumeDisk
	for i, named := range record.Config.Volumes {
		if named.IsWritten() {
			if err := s.thawVolume(s.volumes[i]); err != nil {
				return nil, err
			}
			continue
		}
		top, err := s.thawOwnVolume(s.volumes[i], record.DiskOfVolume(named.ID), restores || named.Copy)
		if err != nil {
			return nil, err
		}
		own = append(own, vm.VolumeDisk{ID: named.ID, Disk: top})
	}
	return own, nil
}

func (s *Supervisor) thawVolume(volume *store.Volume) error {
	if err := formatIfNew(volume); err != nil {
		return err
	}
	suitsDriver := disk.IsOverlay(volume.Disk) == s.driverInfo.Overlays
	if volume.Writable && suitsDriver && !hasOtherLink(volume.Path(volume.Disk)) {
		return nil
	}
	top, err := s.newLayer(volume.Dir, volume.Disk, true)
	if err != nil {
		return err
	}
	return volume.SetDisk(top, true)
}

// thawOwnVolume returns a new layer in the VM's folder. It lies on the disk that the VM has
// if that is to be kept, and otherwise on the volume as it is now.
func (s *Supervisor) thawOwnVolume(volume *store.Volume, frozen string, keep bool) (top string, err error) {
	switch {
	case !keep:
		if err := formatIfNew(volume); err != nil {
			return "", err
		}
		frozen = volume.Disk
		err = volume.FreezeInto(s.launch.Dir)
	case frozen == "": // it is the copy of a volume that no guest has used yet
		frozen, err = newFileSystem(s.launch.Dir, vm.DefaultVolumeMB)
	}
	if err != nil {
		return "", err
	}
	return s.newLayer(s.launch.Dir, frozen, s.record().Role == store.Kept)
}

// newLayer returns the name of a writable disk in dir that reads as a frozen one does.
func (s *Supervisor) newLayer(dir, frozen string, durable bool) (string, error) {
	size, err := disk.Size(filepath.Join(dir, frozen))
	if err != nil {
		return "", err
	}
	if s.driverInfo.Overlays {
		return s.thawOverlay(dir, frozen, size, durable)
	}
	name, err := s.thawRaw(dir, vm.Files{Disk: frozen}, size)
	if err != nil || !durable {
		return name, err
	}
	return name, hostfs.Sync(filepath.Join(dir, name))
}

func formatIfNew(volume *store.Volume) error {
	if volume.Disk != "" {
		return nil
	}
	name, err := newFileSystem(volume.Dir, volume.SizeMB)
	if err != nil {
		return err
	}
	return volume.SetDisk(name, true)
}

// newFileSystem writes a sparse, empty ext4 into dir, and returns its name.
func newFileSystem(dir string, sizeMB int) (string, error) {
	name := disk.NewRawName()
	return name, ext4.WriteEmpty(filepath.Join(dir, name), int64(sizeMB)<<20)
}

// refreezeVolumes undoes thawVolumes after a restore whose guest never ran, so that the saved
// memory still fits. If that fails, the next start boots and says why.
func (s *Supervisor) refreezeVolumes(saved vm.Bundle) {
	for i, named := range saved.Config.Volumes {
		if named.IsWritten() {
			_ = s.volumes[i].SetDisk(saved.DiskOfVolume(named.ID), false)
		}
	}
}

// volumeDisks returns the disks of the volumes, which follow all others.
func (s *Supervisor) volumeDisks() []layeredDisk {
	record := s.record()
	first := len(s.systemDisks(record))
	var disks []layeredDisk
	for i, named := range record.Config.Volumes {
		layered := layeredDisk{index: first + i, volumeID: named.ID}
		layered.durable = named.IsWritten() || record.Role == store.Kept
		if named.IsWritten() {
			volume := s.volumes[i]
			layered.dir = volume.Dir
			layered.top = volume.Disk
			layered.setTop = func(name string) error { return volume.SetDisk(name, true) }
		} else {
			layered.dir = s.launch.Dir
			layered.top = record.DiskOfVolume(named.ID)
			layered.setTop = func(name string) error {
				return s.update(func(r *store.Record) { r.SetDiskOfVolume(named.ID, name) })
			}
		}
		disks = append(disks, layered)
	}
	return disks
}

// mountVolume has the guest mount one of the volumes in the record.
func (s *Supervisor) mountVolume(ctx context.Context, guest *agentclient.Client, volume vm.Volume) error {
	index := slices.Index(s.record().Config.Volumes, volume)
	request := wire.MountVolume{Serial: vm.VolumeSerial(index), Guest: volume.Guest, ReadOnly: volume.ReadOnly}
	if err := guest.MountVolume(ctx, request); err != nil {
		return fmt.Errorf("mounting the volume %s: %w", volume.Name, err)
	}
	return nil
}

// freezeVolumes returns the VolumeDisks of a VM that has just been suspended: those that it has
// itself, and the volumes as its memory knows them.
func (s *Supervisor) freezeVolumes() []vm.VolumeDisk {
	bundle := s.record().Bundle
	for i, named := range bundle.Config.Volumes {
		if !named.IsWritten() {
			continue
		}
		if err := s.volumes[i].FreezeInto(s.launch.Dir); err != nil {
			s.log.Warn("the next start has to boot", zap.String("volume", named.Name), zap.Error(err))
			continue
		}
		bundle.SetDiskOfVolume(named.ID, s.volumes[i].Disk)
	}
	return bundle.VolumeDisks
}

// tidyVolumes frees the layers that the volumes no longer rest on.
func (s *Supervisor) tidyVolumes() {
	for _, volume := range s.volumes {
		if volume != nil {
			volume.RemoveUnusedFiles()
		}
	}
}

// announceEnd has those who want the VM's volumes wait for them. If the record cannot be
// written, they are refused instead.
func (s *Supervisor) announceEnd() {
	if record := s.record(); len(record.Config.Volumes) == 0 || record.Status.Ending {
		return
	}
	_ = s.update(func(r *store.Record) { r.Status.Ending = r.Status.State.Live() })
}

// mustShutDown reports whether a scratch VM has to shut down in order before it is destroyed,
// since what it wrote outlives it. A paused one has flushed its caches, and may not run again.
func (s *Supervisor) mustShutDown() bool {
	record := s.record()
	return record.Config.WritesVolumes() && record.Status.State == api.StateRunning
}
