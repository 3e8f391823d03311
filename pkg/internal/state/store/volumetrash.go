package store

import (
	"context"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// CheckUnused refuses a volume that any VM has, even a stopped one. sees says which VMs the
// error may name.
func (v *Volume) CheckUnused(sees func(name, owner string) bool) error {
	users := v.Users(v.home.List())
	if holder := v.Holder(); holder != nil {
		users = []*VM{holder}
	}
	if len(users) == 0 {
		return nil
	}
	user := users[0]
	if !sees(user.Name, user.Owner) {
		return errdefs.New(api.CodeWrongState, "the volume %s is in use by somebody else's VM", v.Name).
			WithHint("Only they can take it away from that.")
	}
	return errdefs.New(api.CodeWrongState, "the volume %s is in use by %s", v.Name, user.Name).
		WithHint("Delete that VM with `mirage rm %[1]s` (vm_delete), or stop it and take the volume away "+
			"with `mirage set %[1]s --unmount PATH` (vm_configure with unmount).", user.Name)
}

// Remove moves a volume that no VM has to the trash, or with purge deletes it for good.
// sees is as for CheckUnused.
func (v *Volume) Remove(ctx context.Context, purge bool, sees func(name, owner string) bool) (item Item, err error) {
	if err := v.awaitRelease(ctx, ""); err != nil {
		return Item{}, err
	}
	err = v.home.withVolumesLock(ctx, func() error {
		if err := v.Reload(); err != nil {
			return err
		}
		if err := v.CheckUnused(sees); err != nil {
			return err
		}
		if !purge {
			// It is linked and then removed, so a crash can leave two copies but cannot lose it.
			deleted := Item{Kind: DeletedVolume, Name: v.Name, Source: ChangeSource{ID: v.ID, Owner: v.Owner}}
			item, err = v.home.addItem(deleted, func(content *Stage) error { return linkAll(v.Dir, content) })
			if err != nil {
				return err
			}
		}
		return v.home.deleteFolder(v.Dir)
	})
	return item, err
}

// Volume reads the content of an item of the kind DeletedVolume.
func (i Item) Volume() Volume { return i.home.readVolume(i.Content()) }

// RecoverVolume makes a volume of an item again, which leaves the trash.
func (i Item) RecoverVolume(ctx context.Context, name string) (volume Volume, err error) {
	err = i.home.withVolumesLock(ctx, func() error {
		if err := i.home.checkVolumeNameFree(name); err != nil {
			return errdefs.From(err).WithHint("Give it another name with --name (new_name).")
		}
		if _, err := os.Stat(i.Content()); err != nil {
			return errdefs.New(api.CodeNotFound, "the volume %s has left the trash", i.Name)
		}
		volume = i.Volume()
		if volume.Err != nil {
			return volume.Err
		}
		if err := volume.update(func(v *Volume) { v.Name = name }); err != nil {
			return err
		}
		volume.Dir = i.home.volumeDir(name)
		return hostfs.Rename(i.Content(), volume.Dir)
	})
	if err != nil {
		return Volume{}, err
	}
	_ = i.Purge(ctx) // only its record is left, which a sweep finds
	return volume, nil
}
