package supervisor

import (
	"os"

	"github.com/mirage/mirage/pkg/internal/hypervisor"
	"github.com/mirage/mirage/pkg/internal/hypervisor/qemu"
)

func newDriver() hypervisor.Driver { return qemu.New(os.Getenv("MIRAGE_ACCEL")) }
