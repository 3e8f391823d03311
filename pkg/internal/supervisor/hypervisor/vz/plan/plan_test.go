package plan

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

var m1 = Mac{Release: "15.3.1", Build: "24D70", Arch: api.ARM64, MaxCPUs: 8, MaxMemoryMB: 16384}

func TestProbe(t *testing.T) {
	for words, change := range map[string]func(*Mac, *vm.Hardware){
		"needs macOS 13 or newer, and this Mac has 12.7": func(h *Mac, _ *vm.Hardware) { h.Release = "12.7" },
		"only arm64 guests":     func(_ *Mac, w *vm.Hardware) { w.Arch = api.AMD64 },
		"this Mac allows 8":     func(_ *Mac, w *vm.Hardware) { w.CPUs = 9 },
		"this Mac allows 16384": func(_ *Mac, w *vm.Hardware) { w.MemoryMB = 16385 },
		"an M3 or newer":        func(_ *Mac, w *vm.Hardware) { w.Extras.Nested = true },
		"cannot run VMs of its own": func(h *Mac, w *vm.Hardware) {
			h.Nested = true
			w.OS = api.MacOS
			w.Extras.Nested = true
		},
		"only Linux guests": func(_ *Mac, w *vm.Hardware) {
			w.OS = api.MacOS
			w.Extras.Rosetta = true
		},
		"has no Rosetta": func(_ *Mac, w *vm.Hardware) { w.Extras.Rosetta = true },
	} {
		host, hardware := m1, vm.Hardware{OS: api.Linux, Arch: api.ARM64, CPUs: 8, MemoryMB: 16384}
		if _, err := host.Probe(hardware); err != nil {
			t.Fatal(err)
		}
		change(&host, &hardware)
		if _, err := host.Probe(hardware); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestProvisioningNeedsBothSides(t *testing.T) {
	provisions := func(host, guest string) bool { return Mac{Release: host}.Provisions(guest) }
	if provisions("27.0", "26.4") || provisions("26.4", "27.0") || !provisions("28", "27.0.1") {
		t.Error("provisioning takes macOS 27 on the host and in the guest")
	}
}

func TestAPackedKernelIsRefused(t *testing.T) {
	kernel := filepath.Join(t.TempDir(), "kernel")
	for content, usable := range map[string]bool{
		strings.Repeat("\x00", 0x38) + "ARMd":         true,
		"\x1f\x8b":                                    false,
		"MZ\x00\x00zimg" + strings.Repeat("\x00", 64): false,
	} {
		if err := os.WriteFile(kernel, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := checkKernel(kernel, api.ARM64); (err == nil) != usable {
			t.Errorf("%q: %v", content, err)
		}
	}
}

// Only a failed restore may pass for one, since a cold boot then voids the memory.
func TestEveryFailureIsExplained(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		failure := Failure{
			Code: rapid.OneOf(
				rapid.IntRange(0, 13), rapid.IntRange(10001, 10007), rapid.IntRange(40001, 40003),
			).Draw(t, "code"),
			Description: rapid.SampledFrom([]string{"It failed.", "permission denied", "100%s"}).Draw(t, "description"),
		}
		now := Circumstances{
			ScreenLocked: rapid.Bool().Draw(t, "screen"), KeychainLocked: rapid.Bool().Draw(t, "keychain"),
			MacGuests: rapid.SliceOfN(rapid.Just("web"), 0, 2).Draw(t, "guests"),
		}
		err := failure.Explain(now)
		explained := errdefs.From(err)
		if explained.Code == api.CodeInternal || strings.Contains(explained.Message+explained.Hint, "%!") {
			t.Fatalf("explained as %+v", explained)
		}
		restore := failure.Code == codeRestore
		if errors.Is(err, hypervisor.ErrRestore) != restore ||
			restore && now.ScreenLocked && !errors.Is(err, hypervisor.ErrRestoreLater) {
			t.Fatalf("misclassified: %v", err)
		}
	})
}
