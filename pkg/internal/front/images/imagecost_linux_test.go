package images_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

func putImage(t *testing.T, svc *services.Services, name string) store.Frozen {
	t.Helper()
	write := func(stage *store.Stage) (image store.Frozen, err error) {
		image.Files.Disk = vm.NewID() + ".raw"
		image.Config.Arch = vm.HostArch
		return image, os.WriteFile(stage.Path(image.Files.Disk), []byte(strings.Repeat("x", 1<<16)), 0o600)
	}
	image, err := svc.Home.Images().Ensure(t.Context(), name, "", write)
	rig.Must(t, err)
	return image
}

func TestJudgingAnImageCostsTheSameAmongMany(t *testing.T) {
	svc := machinetest.New(t)
	putImage(t, svc, "target")
	work := func() float64 {
		return testing.AllocsPerRun(5, func() {
			image, err := svc.Images.Find("target", "")
			rig.Must(t, err)
			rig.Equal(t, "users", len(svc.Images.Users(image)), 0)
			rig.Equal(t, "its disk is freed", svc.Images.FreedBy(image) >= 1<<16, true)
		})
	}
	alone := work()
	for i := range 50 {
		putImage(t, svc, fmt.Sprint("other", i))
		machinetest.Create(t, svc, "", fmt.Sprint("box", i))
	}
	if amongMany := work(); amongMany > alone+40 {
		t.Errorf("%.0f allocations among many, and %.0f alone", amongMany, alone)
	}
}

func TestAnImageIsFoundInAnyCaseWithItsUsers(t *testing.T) {
	svc := machinetest.New(t)
	putImage(t, svc, "Mixed")
	for _, name := range []string{"Mixed", "mixed", "MIXED"} {
		image, err := svc.Images.Find(name, "")
		rig.Must(t, err)
		rig.Equal(t, "name", image.Name, "Mixed")
	}
	for _, name := range []string{"mixd", "..", "../images/Mixed", "pulled"} {
		_, err := svc.Images.Find(name, "")
		rig.Equal(t, name+" is not found", errdefs.Is(err, api.CodeNotFound), true)
	}

	image, err := svc.Images.Find("default", "")
	rig.Must(t, err)
	unused := svc.Images.FreedBy(image)
	machinetest.Create(t, svc, "", "user")
	rig.Equal(t, "users", len(svc.Images.Users(image)), 1)
	rig.Equal(t, "a disk in use is not freed", svc.Images.FreedBy(image) < unused, true)
}
