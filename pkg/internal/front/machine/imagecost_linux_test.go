package machine_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func putImage(t *testing.T, host *machine.Host, name string) store.Frozen {
	t.Helper()
	image, err := host.Home.Images().Ensure(t.Context(), name, "", func(stage *store.Stage) (image store.Frozen, err error) {
		image.Files.Disk, image.Config.Arch = vm.NewID()+".raw", vm.HostArch
		return image, os.WriteFile(stage.Path(image.Files.Disk), []byte(strings.Repeat("x", 1<<16)), 0o600)
	})
	rig.Must(t, err)
	return image
}

func TestJudgingAnImageCostsTheSameAmongMany(t *testing.T) {
	host := machinetest.New(t)
	putImage(t, host, "target")
	work := func() float64 {
		return testing.AllocsPerRun(5, func() {
			image, err := host.FindImage("target", "")
			rig.Must(t, err)
			rig.Equal(t, "users", len(host.ImageUsers(image)), 0)
			rig.Equal(t, "its disk is freed", host.FreedBy(image) >= 1<<16, true)
		})
	}
	alone := work()
	for i := range 50 {
		putImage(t, host, fmt.Sprint("other", i))
		machinetest.Create(t, host, "", fmt.Sprint("box", i))
	}
	if amongMany := work(); amongMany > alone+40 {
		t.Errorf("%.0f allocations among many, and %.0f alone", amongMany, alone)
	}
}

func TestAnImageIsFoundInAnyCaseWithItsUsers(t *testing.T) {
	host := machinetest.New(t)
	putImage(t, host, "Mixed")
	for _, name := range []string{"Mixed", "mixed", "MIXED"} {
		image, err := host.FindImage(name, "")
		rig.Must(t, err)
		rig.Equal(t, "name", image.Name, "Mixed")
	}
	for _, name := range []string{"mixd", "..", "../images/Mixed", "pulled"} {
		_, err := host.FindImage(name, "")
		rig.Equal(t, name+" is not found", errdefs.Is(err, api.CodeNotFound), true)
	}

	image, err := host.FindImage("default", "")
	rig.Must(t, err)
	unused := host.FreedBy(image)
	machinetest.Create(t, host, "", "user")
	rig.Equal(t, "users", len(host.ImageUsers(image)), 1)
	rig.Equal(t, "a disk in use is not freed", host.FreedBy(image) < unused, true)
}
