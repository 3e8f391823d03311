//go:build linux && vzstub

package vz

import (
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func TestAMacThatCannotVirtualize(t *testing.T) {
	m := newMac(t, func(s *framework.Settings) { s.NoVirtualization = true })
	m.refuse(m.guest("vm", vm.BootEFI), api.CodeUnsupported, "cannot run VMs")
}

func TestAFailedInstallationService(t *testing.T) {
	m := newMac(t, func(s *framework.Settings) { s.NoInstallService = true })
	_, err := driver{}.LatestImage(t.Context())
	m.expect(err, api.CodeUnavailable, "macOS's installation service failed")
	_, err = driver{}.Install(t.Context(), m.installation(m.image(framework.Image{Release: "26.0"})))
	m.expect(err, api.CodeUnavailable, "macOS's installation service failed")
}
