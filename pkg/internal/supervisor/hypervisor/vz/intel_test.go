//go:build linux && vzstub && soak

package vz

import (
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func TestConformanceOnIntel(t *testing.T) {
	newMac(t, func(s *framework.Settings) { s.Arch = "x86_64" })
	TestConformance(t)
}
