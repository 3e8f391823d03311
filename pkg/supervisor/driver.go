package supervisor

import (
	"os"

	"github.com/mirage/mirage/pkg/internal/hypervisor"
	"github.com/mirage/mirage/pkg/internal/hypervisor/qemu"
	"github.com/mirage/mirage/pkg/internal/hypervisor/vz"
)

func newDriver() hypervisor.Driver {
	if vz.Preferred {
		return vz.New()
	}
	return qemu.New(os.Getenv("MIRAGE_ACCEL"))
}
