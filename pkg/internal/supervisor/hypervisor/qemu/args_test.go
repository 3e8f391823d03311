package qemu

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestArguments(t *testing.T) {
	const home = "/home/a b,readonly=off/"
	spec := func(arch api.Arch, boot vm.Boot, change func(*hypervisor.Spec)) hypervisor.Spec {
		s := hypervisor.Spec{
			Name:     "web,debug-threads=on",
			Hardware: vm.Hardware{OS: api.Linux, Arch: arch, Boot: boot, CPUs: 2, MemoryMB: 512},
			Identity: vm.Identity{MAC: "52:54:00:00:00:01"},
			Kernel:   home + "kernel", Initrd: home + "initrd", Cmdline: "quiet a=b,c",
			NVRAM: home + "nvram",
			Disks: []hypervisor.Disk{
				{Path: home + "top.qcow2", Overlay: true},
				{Path: home + "%s.raw", ReadOnly: true},
			},
			Frames: os.Stdin,
		}
		change(&s)
		return s
	}
	desktop := func(s *hypervisor.Spec) { s.Hardware.Display = vm.Display{Width: 1920, Height: 1200} }
	installer := func(s *hypervisor.Spec) { desktop(s); s.ISO, s.Hardware.OS = home+"1,2.iso", api.OtherOS }
	fork := func(s *hypervisor.Spec) {
		s.Restore, s.Disks[0].Scratch = &hypervisor.SavedMemory{State: home + "state", RAM: home + "ram"}, true
	}
	emulated := platform{firmware: firmware{code: flashImage{"/usr/share/a,b/code.fd", "raw"}}}
	accelerated := emulated
	accelerated.kvm, accelerated.vsock = true, true
	redHats := platform{
		program:  program{target: redHatQEMU},
		firmware: firmware{code: flashImage{"/usr/share/code.qcow2", "qcow2"}},
	}

	for name, args := range map[string][]string{
		"amd64-tcg-kernel-display": arguments(emulated, spec(api.AMD64, vm.BootKernel, desktop), 0),
		"amd64-kvm-kernel-restore": arguments(accelerated, spec(api.AMD64, vm.BootKernel, fork), 77),
		"amd64-tcg-efi":            arguments(emulated, spec(api.AMD64, vm.BootEFI, installer), 0),
		"arm64-tcg-kernel-restore": arguments(emulated, spec(api.ARM64, vm.BootKernel, fork), 0),
		"arm64-tcg-efi-redhat":     arguments(redHats, spec(api.ARM64, vm.BootEFI, installer), 0),
		"arm64-kvm-efi":            arguments(accelerated, spec(api.ARM64, vm.BootEFI, installer), 77),
	} {
		got := strings.ReplaceAll(strings.Join(args, " "), " -", "\n-") + "\n"
		path := filepath.Join("testdata", name+".args")
		if *update {
			must(t, os.WriteFile(path, []byte(got), 0o644))
		}
		want, err := os.ReadFile(path)
		must(t, err)
		if got != string(want) {
			t.Errorf("%s differs. If that is meant, run with -update, "+
				"and raise layoutVersion if a device changed.\n%s", path, got)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
