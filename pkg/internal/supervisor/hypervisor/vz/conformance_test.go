//go:build mac || (linux && vzstub)

package vz

import (
	"testing"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/drivertest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// TestConformance runs on the stand-in from tests/apple, and on a real Mac from
// `make test-mac`.
func TestConformance(t *testing.T) {
	spec := drivertest.Bootable(t, vm.HostArch)
	spec.Hardware.Extras.VNC = true
	drivertest.Run(t, New, spec)
}
