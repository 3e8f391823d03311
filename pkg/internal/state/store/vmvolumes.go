package store

import (
	"context"
	"fmt"
	"strconv"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file has what a claimed VM does with its volumes: it takes and copies them.

// openVolume reads the volume that one of the VM's entries names.
func (v *VM) openVolume(named vm.Volume) (*Volume, error) {
	volume, found := v.home.FindVolume(named.Name)
	if found && volume.Err != nil {
		return nil, volume.Err
	}
	if !found || volume.ID != named.ID {
		return nil, errdefs.New(api.CodeNotFound, "the volume %s of %s has been deleted", named.Name, v.Name).
			WithHint("Bring it back with `mirage recover %[1]s` (vm_recover). Or stop the VM, and use "+
				"`mirage set %[2]s` (vm_configure) to give it another volume or to unmount %[3]s.",
				named.Name, v.Name, named.Guest)
	}
	return &volume, nil
}

// AwaitVolumes waits for the VMs that hold one of this VM's volumes and are on their way out.
func (v *VM) AwaitVolumes(ctx context.Context) error {
	for _, named := range v.Config.Volumes {
		volume, found := v.home.FindVolume(named.Name)
		if named.Copy || !found {
			continue
		}
		if err := volume.awaitRelease(ctx, v.ID); err != nil {
			return err
		}
	}
	return nil
}

// TakeVolumes attaches all of a starting VM's volumes to it, or none. The result is in the
// order of Config.Volumes, with nil for a copy. They are free again once the VM is stopped.
func (v *VM) TakeVolumes(ctx context.Context) ([]*Volume, error) {
	if len(v.Config.Volumes) == 0 {
		return nil, nil
	}
	if err := v.AwaitVolumes(ctx); err != nil {
		return nil, err
	}
	taken := make([]*Volume, len(v.Config.Volumes))
	return taken, v.home.withVolumesLock(ctx, func() (err error) {
		for i, named := range v.Config.Volumes {
			if named.Copy {
				continue
			}
			taken[i], err = v.openVolume(named)
			if err != nil {
				return err
			}
			if err := taken[i].checkFreeFor(v); err != nil {
				return err
			}
		}
		for i, named := range v.Config.Volumes {
			if named.Copy {
				continue
			}
			err := taken[i].update(func(volume *Volume) {
				volume.LastVM = v.ID
				if named.IsWritten() {
					volume.noteWriter(v.ID)
				}
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// LinkWithVolumes links the files of a claimed, frozen VM into dir, and its volumes as they
// are now. It returns the bundle of all that.
func (v *VM) LinkWithVolumes(ctx context.Context, dir string) (bundle vm.Bundle, err error) {
	if err := v.AwaitVolumes(ctx); err != nil {
		return bundle, err
	}
	err = v.WithVolumesLock(ctx, func() error {
		bundle, err = v.linkWithVolumes(dir)
		return err
	})
	return bundle, err
}

// WithVolumesLock runs change while no other VM can take a volume. A VM without any needs no lock.
func (v *VM) WithVolumesLock(ctx context.Context, change func() error) error {
	if len(v.Config.Volumes) == 0 {
		return change()
	}
	return v.home.withVolumesLock(ctx, change)
}

func (v *VM) linkWithVolumes(dir string) (vm.Bundle, error) {
	bundle := v.Bundle
	bundle.Config.Hardware = v.Hardware()
	for _, named := range v.Config.Volumes {
		if named.Copy || (named.ReadOnly && v.Memory != nil) {
			continue // the VM has that disk itself
		}
		volume, err := v.openVolume(named)
		if err != nil {
			return bundle, err
		}
		if holder := volume.Holder(); holder != nil && holder.Status.State != api.StateSuspended {
			return bundle, volume.heldError(holder, v.Owner)
		}
		if err := volume.FreezeInto(dir); err != nil {
			return bundle, err
		}
		// Another VM can have written it while this one was in the trash.
		if volume.Disk != v.DiskOfVolume(named.ID) {
			bundle.Memory = nil
		}
		bundle.SetDiskOfVolume(named.ID, volume.Disk)
	}
	// Only the volumes that have just been linked are not in the VM's folder.
	own := v.Bundle
	own.Memory = bundle.Memory
	return bundle, Link(v.Dir, dir, own)
}

// NameVolumeCopies makes a named volume of each copy that a new, claimed VM has. It returns a
// sentence about each.
func (v *VM) NameVolumeCopies(ctx context.Context) (notices []string, err error) {
	err = v.WithVolumesLock(ctx, func() error {
		for i, copied := range v.Config.Volumes {
			if !copied.Copy {
				continue
			}
			name, err := v.nameVolumeCopy(i)
			if err != nil {
				return err
			}
			const format = "%s has the new volume %s at %s, a copy of %s."
			notices = append(notices, fmt.Sprintf(format, v.Name, name, copied.Guest, copied.Name))
		}
		return nil
	})
	if len(notices) > 0 {
		v.RemoveUnusedFiles()
	}
	return notices, err
}

func (v *VM) nameVolumeCopy(index int) (name string, err error) {
	copied := v.Config.Volumes[index]
	volume := Volume{
		Name:   v.home.freeVolumeName(v.Name + "-" + copied.Name),
		Owner:  v.Owner,
		SizeMB: vm.DefaultVolumeMB,
		Disk:   v.DiskOfVolume(copied.ID),
		LastVM: v.ID,
	}
	if volume.Disk != "" {
		size, err := disk.Size(v.Path(volume.Disk))
		if err != nil {
			return "", err
		}
		volume.SizeMB = int(size >> 20)
	} else if original, err := v.openVolume(copied); err == nil {
		volume.SizeMB = original.SizeMB
	}
	volume, err = v.home.addVolume(volume, v.Dir)
	if err != nil {
		return "", err
	}
	return volume.Name, v.Update(func(r *Record) {
		r.Config.Volumes[index] = vm.Volume{
			Name:     volume.Name,
			Guest:    copied.Guest,
			ReadOnly: copied.ReadOnly,
			ID:       volume.ID,
		}
		r.SetDiskOfVolume(volume.ID, volume.Disk)
		r.KeepDisksOfVolumes(func(named vm.Volume) bool { return named.Copy || r.Memory != nil })
	})
}

// freeVolumeName returns wanted, cut to the length of a name, and with a number if it is taken.
func (h Home) freeVolumeName(wanted string) string {
	const maxLength = 63
	suffix := ""
	for number := 2; ; number++ {
		name := wanted[:min(len(wanted), maxLength-len(suffix))] + suffix
		if !pathExists(h.volumeDir(name)) {
			return name
		}
		suffix = "-" + strconv.Itoa(number)
	}
}

// DeleteVolumesMadeFor deletes the volumes that NameVolumeCopies made for a VM that is taken back.
func (h Home) DeleteVolumesMadeFor(ctx context.Context, v *VM) {
	for _, named := range v.Config.Volumes {
		volume, found := h.FindVolume(named.Name)
		if found && volume.LastVM == v.ID {
			_, _ = volume.Remove(ctx, true, func(string, string) bool { return true }) // `volume rm` still can
		}
	}
}
