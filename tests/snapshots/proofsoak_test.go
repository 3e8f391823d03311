//go:build soak

package snapshots_test

import (
	"runtime"
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/ramproof"
)

// TestFastSavesOfOtherMachines takes the machines that have other RAM blocks, or more that can write to them.
func TestFastSavesOfOtherMachines(t *testing.T) {
	// These need downloads, so they come before the namespace.
	efiDisk := rig.DebianDisk(t)
	rig.New(t).Run("create", "fills-the-cache", "--arch", "arm64")

	rig.Isolate(t, func(*rig.Namespace) {
		h := rig.New(t)
		probe := ramproof.BuildProbe(t, runtime.GOARCH)
		host := ramproof.NewHost(t, h, probe)
		for _, c := range []struct {
			name, arch string
			flags      []string
		}{
			{"arm64", "arm64", []string{"--arch", "arm64"}},
			{"efi", "amd64", []string{"--disk", efiDisk, "--memory", "512M"}},
			{"three-cpus", runtime.GOARCH, []string{"--cpus", "3"}},
			// An x86 guest has what is beyond 2 GiB of this at addresses above 4 GiB, and uses that first.
			{"large", runtime.GOARCH, []string{"--memory", "5G"}},
		} {
			t.Run(c.name, func(t *testing.T) {
				host := host.In(t)
				guest := host.Boot(c.name, ramproof.BuildProbe(t, c.arch), c.flags...)
				defer guest.Remove()
				source := guest.ProveBooted()
				if c.arch == "amd64" {
					host.WantBusyDisplay(source)
				}
				ramproof.FlatFork.Run(host, source)
				ramproof.Resumed.Run(host, source)
			})
		}
		t.Run("reboot", func(t *testing.T) { testSavesAfterReboot(t, h.In(t), host.In(t), probe) })
	})
}

// A reboot keeps the QEMU process, which loads its ROMs anew. A fork goes on mapping its source's image.
func testSavesAfterReboot(t *testing.T, h *rig.Home, host ramproof.Host, probe string) {
	booted := host.Boot("source", probe)
	fork := host.Fork("fork", booted.Snapshot())
	for _, guest := range []*ramproof.Guest{booted, fork} {
		guest.Snapshot()
		h.Sh(guest.Name, "(sleep 1; reboot -f) >/dev/null 2>&1 &")
		rig.Eventually(t, guest.Name+" has rebooted", func() bool {
			return h.Try("exec", guest.Name, "--timeout", "10s", "--", "test ! -e /run/stream").Code == 0
		})
		rebooted := host.StartWork(guest.Name, probe)
		rig.Equal(t, "its supervisor", rebooted.SupervisorPID, guest.SupervisorPID)
		// So much has changed that the first of these may be a whole image.
		rebooted.Snapshot()
		pair := rebooted.CompareWithFullSave()
		host.Fork("of-rebooted", pair.Direct).Remove()
		rebooted.Remove()
	}
}
