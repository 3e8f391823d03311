//go:build linux

package apple

import (
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
)

// becomeIntel gives the processor the name that it has on an Intel Mac.
func (m mac) becomeIntel() {
	m.Change(func(s *framework.Settings) { s.Arch = "x86_64" })
}

func intelMac(t *testing.T, m mac) {
	m.becomeIntel()
	expect(t, m.Run("doctor"), "vz with vz", "macOS guests need Apple Silicon")
	expect(t, m.run("--", "uname -m").String(), "cold vz x86_64", "memory needs Apple Silicon")
	rig.Equal(t, "boots, with no template tried first", len(m.Notes("start")), 1)
}
