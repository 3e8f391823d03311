package snapshots_test

import (
	"runtime"
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/ramproof"
)

// TestFastSavesEqualFullOnes has a twin in tests/nested, for KVM and a newer QEMU.
func TestFastSavesEqualFullOnes(t *testing.T) {
	t.Parallel()
	rig.Isolate(t, func(*rig.Namespace) {
		probe := ramproof.BuildProbe(t, runtime.GOARCH)
		host := ramproof.NewHost(t, rig.New(t), probe)
		source := host.Boot("booted", probe).ProveBooted()
		host.WantBusyDisplay(source)
		for _, c := range ramproof.Cases {
			c.Run(host, source)
		}
	})
}
