package images_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestAnOlderDefaultImageIsMadeAgainWithoutHarmingItsVMs(t *testing.T) {
	svc := machinetest.New(t)
	old, err := svc.Images.GetDefault(vm.HostArch)
	rig.Must(t, err)
	_, err = svc.Home.Images().Revise(t.Context(), old, func(store.Frozen) bool { return false },
		func(stage *store.Stage, image *store.Frozen) error {
			image.Origin = "busybox"
			for _, name := range []string{old.Files.Disk, old.Files.Kernel} {
				if err := os.Link(filepath.Join(old.Dir, name), stage.Path(name)); err != nil {
					return err
				}
			}
			return nil
		})
	rig.Must(t, err)
	box := machinetest.Create(t, svc, "", "box")
	open := func() store.Frozen {
		source, err := svc.Blueprints.DefaultSource(vm.HostArch)
		rig.Must(t, err)
		if source.Frozen != nil {
			return *source.Frozen
		}
		made, err := svc.Images.MakeDefault(t.Context(), vm.HostArch)
		rig.Must(t, err)
		return made
	}
	rig.Equal(t, "the disk while busybox is not in the cache", open().Files.Disk, old.Files.Disk)

	cached := svc.Images.Archive.Folder("busybox", vm.HostArch).Path("busybox")
	rig.Must(t, os.MkdirAll(filepath.Dir(cached), 0o755))
	rig.Must(t, os.Symlink("/bin/busybox", cached))
	renewed := open()
	rig.Equal(t, "its name", renewed.Name, images.Default)
	rig.Equal(t, "it has the old disk", renewed.Files.Disk == old.Files.Disk, false)
	rig.Equal(t, "the image at the next use", open().ID, renewed.ID)
	_, err = os.Stat(filepath.Join(box.Dir, old.Files.Disk))
	rig.Must(t, err)
}
