package machine_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/tests/rig"
)

func TestAVMEndsWhenItsHomeIsDeleted(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	claim := filepath.Join(t.TempDir(), "claim")
	rig.Must(t, os.Link(v.Path("claim.lock"), claim))
	rig.Equal(t, "the VM is held", hostfs.Held(claim), true)

	rig.Must(t, os.RemoveAll(svc.Home.Dir))
	rig.Eventually(t, "no process holds the VM", func() bool { return !hostfs.Held(claim) })
}
