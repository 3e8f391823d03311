//go:build linux

package qemu

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// fakeHost is a root of plain files, whose /bin is the whole PATH.
func fakeHost(t *testing.T, files map[string]string) hostFiles {
	host := hostFiles(t.TempDir())
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(host.path(name)), 0o755))
		must(t, os.WriteFile(host.path(name), []byte(content), 0o755))
	}
	t.Setenv("PATH", host.path("/bin"))
	return host
}

func capableHost(t *testing.T) hostFiles {
	return fakeHost(t, map[string]string{
		"/bin/qemu-system-x86_64": "", "/bin/qemu-system-aarch64": "", kvmDevice: "", vsockDevice: "",
		"/proc/cpuinfo": "processor\t: 0\ncpu MHz\t: 2400\nflags\t\t: fpu vmx sse\n\nprocessor\t: 1\n",
	})
}

func nativeGuest() vm.Hardware {
	return vm.Hardware{OS: vm.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: 512}
}

func TestAcceleration(t *testing.T) {
	foreign := map[vm.Arch]vm.Arch{vm.AMD64: vm.ARM64, vm.ARM64: vm.AMD64}[vm.HostArch]
	for _, c := range []struct {
		accel, remove string
		arch          vm.Arch
		want, says    string
	}{
		{accel: "", want: "kvm"},
		{accel: " KVM ", want: "kvm"},
		{accel: "auto", remove: vsockDevice, want: "kvm"},
		{accel: "tcg", want: "tcg", says: "MIRAGE_ACCEL is tcg"},
		{accel: "auto", remove: kvmDevice, want: "tcg", says: "Load the kvm module"},
		{accel: "auto", arch: foreign, want: "tcg", says: "the guest is " + string(foreign)},
		{accel: "kvm", remove: kvmDevice, want: "unsupported", says: "no working /dev/kvm"},
		{accel: "kvm", arch: foreign, want: "unsupported", says: "unset MIRAGE_ACCEL"},
		{accel: "hvf", want: "invalid_argument", says: "auto, kvm or tcg"},
	} {
		host, hardware := capableHost(t), nativeGuest()
		if c.remove != "" {
			must(t, os.Remove(host.path(c.remove)))
		}
		if c.arch != "" {
			hardware.Arch = c.arch
		}
		found, err := driver{c.accel, host}.Probe(t.Context(), hardware)
		got, said := found.Accelerator, strings.Join(found.Notices, " ")
		if err != nil {
			got, said = string(errdefs.From(err).Code), err.Error()+errdefs.From(err).Hint
		}
		if got != c.want || !strings.Contains(said, c.says) || (c.says == "") != (said == "") || found.Emulated != (got == "tcg") {
			t.Errorf("%+v: got %s, %q", c, got, said)
		}
	}
}

func TestKVMNeedsTheProcessorFlagOnX86(t *testing.T) {
	blocked := capableHost(t).kvmObstacle(vm.HostArch, "fpu hypervisor svm_lock")
	if (blocked != nil) != (vm.HostArch == vm.AMD64) {
		t.Errorf("got the obstacle %v on %s", blocked, vm.HostArch)
	}
}

func TestFingerprintFollowsWhatARestoreNeeds(t *testing.T) {
	host := capableHost(t)
	seen := map[string]string{}
	expectNew := func(change, accel string) {
		found, err := driver{accel, host}.Probe(t.Context(), nativeGuest())
		must(t, err)
		if earlier, ok := seen[found.Fingerprint]; ok {
			t.Errorf("%s has the fingerprint of %s", change, earlier)
		}
		seen[found.Fingerprint] = change
	}
	expectNew("the first host", "auto")
	expectNew("emulation", "tcg")
	must(t, os.Remove(host.path(vsockDevice)))
	expectNew("another transport", "auto")
	must(t, os.WriteFile(host.path("/proc/cpuinfo"), []byte("flags: svm\n"), 0o644))
	expectNew("another processor", "auto")
	must(t, os.Chtimes(host.path("/bin/qemu-system-"+archName(vm.HostArch)), time.Time{}, time.Unix(1, 0)))
	expectNew("another QEMU", "auto")
}

func TestMissingDependenciesNameTheCommand(t *testing.T) {
	for _, c := range []struct {
		release, binary, want string
	}{
		{"ID=ubuntu\nID_LIKE=debian\n", "other", "with `sudo apt-get install qemu-system-arm`"},
		{"ID=\"rocky\"\r\nID_LIKE=\"rhel centos fedora\"\r\n", "qemu-system-aarch64", "with `sudo dnf install edk2-aarch64`"},
		{"ID=nixos\n", "other", "from your distribution"},
	} {
		host := fakeHost(t, map[string]string{"/etc/os-release": c.release, "/bin/" + c.binary: ""})
		_, err := driver{"tcg", host}.Probe(t.Context(), vm.Hardware{Arch: vm.ARM64, Boot: vm.BootEFI})
		if !errdefs.Is(err, errdefs.MissingDependency) || !strings.Contains(errdefs.From(err).Hint, c.want) {
			t.Errorf("%q: got %#v, want a hint %s", c.release, err, c.want)
		}
	}
}

func TestUnsupportedGuests(t *testing.T) {
	d := driver{"auto", capableHost(t)}
	for name, change := range map[string]func(*hypervisor.Spec){
		"macOS":     func(s *hypervisor.Spec) { s.Hardware.OS = vm.MacOS },
		"riscv64":   func(s *hypervisor.Spec) { s.Hardware.Arch = "riscv64" },
		"Rosetta":   func(s *hypervisor.Spec) { s.Hardware.Extras.Rosetta = true },
		"clipboard": func(s *hypervisor.Spec) { s.Hardware.Extras.Clipboard = true },
		"nested":    func(s *hypervisor.Spec) { s.Hardware.Extras.Nested = true },
		"3840x2160": func(s *hypervisor.Spec) { s.Hardware.Display = vm.Display{Width: 3840, Height: 2160} },
		"folders":   func(s *hypervisor.Spec) { s.Shares = []vm.Mount{{}} },
	} {
		spec := hypervisor.Spec{Hardware: nativeGuest()}
		change(&spec)
		if _, err := d.Start(t.Context(), spec); !errdefs.Is(err, errdefs.Unsupported) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFirmwareIsPlainAndFitsTheVariables(t *testing.T) {
	describe := func(name, format, feature string) string {
		return fmt.Sprintf(`{"interface-types": ["uefi"], "features": [%q],
			"targets": [{"architecture": "x86_64", "machines": ["pc-i440fx-*", "pc-q35-*"]}],
			"mapping": {"executable": {"filename": "/%[2]s.code", "format": %[3]q}, "nvram-template": {"filename": "/%[2]s.vars", "format": %[3]q}}}`,
			feature, name, format)
	}
	const dir = "/usr/share/qemu/firmware/"
	host := fakeHost(t, map[string]string{
		dir + "10.json": "{",
		dir + "20.json": describe("large", "raw", "enrolled-keys"),
		dir + "30.json": describe("small", "qcow2", ""),
		dir + "40.json": describe("absent", "raw", ""),
		dir + "50.json": describe("large", "raw", "acpi-s3"),
		dir + "60.json": describe("small", "raw", ""),
		"/large.code":   "", "/large.vars": "1234", "/small.code": "", "/small.vars": "12", "/old": "ab", "/alien": "abc",
	})
	for nvram, want := range map[string]string{"/new": "/large.code", "/old": "/small.code"} {
		if found, err := host.firmware(vm.AMD64, "/bin/qemu", host.path(nvram)); found.code != host.path(want) {
			t.Errorf("%s: got %v, %v, want %s", nvram, found, err, want)
		}
	}
	if _, err := host.firmware(vm.AMD64, "/bin/qemu", host.path("/alien")); !errdefs.Is(err, errdefs.Unsupported) {
		t.Errorf("variables of other firmware: %v", err)
	}
}

func TestFailedStartQuotesTheEndOfStderr(t *testing.T) {
	script := "#!/bin/sh\ni=0; while [ $i -lt 2000 ]; do echo complaint $i >&2; i=$((i+1)); done; exit 3\n"
	host := fakeHost(t, map[string]string{"/bin/qemu-system-" + archName(vm.HostArch): script})
	_, err := driver{"tcg", host}.Start(t.Context(), hypervisor.Spec{Hardware: nativeGuest()})
	if !errdefs.Is(err, errdefs.BootFailed) || !strings.HasSuffix(err.Error(), "complaint 1999") || len(err.Error()) > 2*tailSize {
		t.Errorf("got %v", err)
	}
}
