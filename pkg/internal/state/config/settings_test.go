package config

import "testing"

func TestAMacOSGuestLeavesItsHostHalfOfTheMemory(t *testing.T) {
	for hostMB, want := range map[int]int{8 * gib: 4 * gib, 12 * gib: 6 * gib, 16 * gib: 8 * gib, 64 * gib: 8 * gib} {
		if got := defaults(hostMB).Sizes.MacOS.MemoryMB; got != want {
			t.Errorf("on a host with %d MiB the default is %d MiB, want %d", hostMB, got, want)
		}
	}
}
