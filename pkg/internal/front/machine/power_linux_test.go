package machine_test

import (
	"os"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/tests/rig"
)

func TestAFailedStartIsRecordedBeforeItIsReported(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Create(t, svc, "", "box")
	damage(t, v.Path(v.Files.Disk))
	// The error and the record race, so one start would prove little.
	for range 10 {
		err := svc.VMs.Start(t.Context(), v, machine.StartOptions{})
		rig.Equal(t, "the error", errdefs.From(err).Code, api.CodeBootFailed)
		rig.Must(t, v.Reload())
		if v.Status.Failure == nil {
			t.Fatalf("the start has failed, but the record says %s with no failure", v.Status.State)
		}
	}
}

// damage overwrites the start of a disk, and keeps its size.
func damage(t *testing.T, disk string) {
	t.Helper()
	file, err := os.OpenFile(disk, os.O_WRONLY, 0)
	rig.Must(t, err)
	defer file.Close()
	_, err = file.WriteString("no file system begins like this")
	rig.Must(t, err)
}
