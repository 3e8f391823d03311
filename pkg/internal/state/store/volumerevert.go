package store

import (
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file takes a VM's volumes back to a snapshot. Other VMs and runs can have written them
// since, and that work is not the VM's to throw away.

// VolumeWriter is a VM that could write a volume.
type VolumeWriter struct {
	VMID string `json:"vm_id"`
	// Began is when it last got the volume.
	Began time.Time `json:"began"`
}

func (v *Volume) noteWriter(id string) {
	others := slices.DeleteFunc(slices.Clone(v.Writers), func(w VolumeWriter) bool { return w.VMID == id })
	latest := VolumeWriter{VMID: id, Began: time.Now().UTC()}
	v.Writers = append([]VolumeWriter{latest}, others[:min(len(others), 1)]...)
}

// checkNoOtherWriter refuses to revert a volume that another VM could write after the snapshot.
func (v *VM) checkNoOtherWriter(volume *Volume, named vm.Volume, snapshot Frozen) error {
	isOther := func(w VolumeWriter) bool { return w.VMID != v.ID && w.Began.After(snapshot.Created) }
	if !snapshot.Reverts(named) || !slices.ContainsFunc(volume.Writers, isOther) {
		return nil
	}
	const format = "another VM or a run has had the volume %s since the snapshot, and a revert would undo its writes"
	return errdefs.New(api.CodeWrongState, format, named.Name).
		WithHint("To revert the volume too, use `mirage revert --force` (vm_revert with force). "+
			"To keep its data, stop the VM and first take the volume away with "+
			"`mirage set %s --unmount %s` (vm_configure with unmount).", v.Name, named.Guest)
}

// CheckVolumesRevert refuses a revert if another VM holds one of the VM's volumes. Without force,
// it also refuses one that would undo the writes of another.
func (v *VM) CheckVolumesRevert(snapshot Frozen, force bool) error {
	for _, named := range v.Config.Volumes {
		if named.Copy {
			continue
		}
		volume, err := v.openVolume(named)
		if err != nil {
			return err
		}
		if err := volume.checkFreeFor(v); err != nil {
			return err
		}
		if force {
			continue
		}
		if err := v.checkNoOtherWriter(volume, named, snapshot); err != nil {
			return err
		}
	}
	return nil
}

// RevertVolumes gives the volumes that the VM can write the content that they have in a
// snapshot. The caller is within WithVolumesLock, and has called CheckVolumesRevert.
func (v *VM) RevertVolumes(snapshot Frozen) error {
	for _, named := range v.Config.Volumes {
		if named.Copy {
			continue
		}
		volume, err := v.openVolume(named)
		if err != nil {
			return err
		}
		top, writable := volume.Disk, volume.Writable
		if snapshot.Reverts(named) {
			top, writable = snapshot.DiskOfVolume(named.ID), false
			if err := LinkDisk(snapshot.Dir, volume.Dir, top); err != nil {
				return err
			}
		}
		err = volume.update(func(volume *Volume) {
			volume.Disk = top
			volume.Writable = writable
			volume.LastVM = v.ID // the snapshot may leave it suspended
			if snapshot.Reverts(named) {
				isUndone := func(w VolumeWriter) bool { return w.Began.After(snapshot.Created) }
				volume.Writers = slices.DeleteFunc(slices.Clone(volume.Writers), isUndone)
				volume.noteWriter(v.ID)
			}
		})
		if err != nil {
			return err
		}
		volume.RemoveUnusedFiles()
	}
	return nil
}

// HasWritten reports whether the bundle's VM could write a volume. The disk of any other may
// have changes that the volume must never get.
func (f Frozen) HasWritten(id string) bool {
	return slices.ContainsFunc(f.Config.Volumes, func(named vm.Volume) bool {
		return named.ID == id && named.IsWritten()
	})
}

// Reverts reports whether a revert to the bundle changes one of the volumes that its VM has now.
func (f Frozen) Reverts(named vm.Volume) bool { return named.IsWritten() && f.HasWritten(named.ID) }
