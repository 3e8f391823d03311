//go:build linux

package qemu

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// fakeHost is a root of plain files, whose /bin is the whole PATH.
func fakeHost(t *testing.T, files map[string]string) hostFiles {
	host := hostFiles(t.TempDir())
	addFiles(t, host, files)
	t.Setenv("PATH", host.path("/bin"))
	return host
}

func addFiles(t *testing.T, host hostFiles, files map[string]string) {
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(host.path(name)), 0o755))
		must(t, os.WriteFile(host.path(name), []byte(content), 0o755))
	}
}

// fakeDriver runs on a fake host, where nothing listens on vsock.
func fakeDriver(accel string, host hostFiles) driver {
	return driver{accel: accel, host: host, listeners: func() ([]uint32, error) { return nil, nil }}
}

// nativeQEMU is where a fake host has the QEMU for its own architecture.
var nativeQEMU = "/bin/qemu-system-" + archName(vm.HostArch)

// complaining is a QEMU that says something and fails.
func complaining(words string) string {
	return "#!/bin/sh\necho \"" + words + "\" >&2; exit 1\n"
}

const firstNamespaceSign = "/proc/sys/net/core/netdev_max_backlog"

func capableHost(t *testing.T) hostFiles {
	return fakeHost(t, map[string]string{
		"/bin/qemu-system-x86_64": "", "/bin/qemu-system-aarch64": "", kvmDevice: "", vsockDevice: "",
		firstNamespaceSign: "",
		"/proc/cpuinfo":    "processor\t: 0\ncpu MHz\t: 2400\nflags\t\t: fpu vmx sse\n\nprocessor\t: 1\n",
	})
}

func nativeGuest() vm.Hardware {
	return vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: 512}
}

func TestAcceleration(t *testing.T) {
	foreign := map[api.Arch]api.Arch{api.AMD64: api.ARM64, api.ARM64: api.AMD64}[vm.HostArch]
	for _, c := range []struct {
		accel, remove string
		arch          api.Arch
		want, says    string
	}{
		{accel: "", want: "kvm"},
		{accel: " KVM ", want: "kvm"},
		{accel: "auto", remove: vsockDevice, want: "kvm"},
		{accel: "tcg", want: "tcg"},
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
		found, err := fakeDriver(c.accel, host).Probe(t.Context(), hardware)
		got, said := found.Accelerator, strings.Join(found.Notices, " ")
		if err != nil {
			got, said = string(errdefs.From(err).Code), err.Error()+errdefs.From(err).Hint
		}
		if got != c.want || found.Emulated != (got == "tcg") ||
			!strings.Contains(said, c.says) || (c.says == "") != (said == "") {
			t.Errorf("%+v: got %s, %q", c, got, said)
		}
	}
}

func TestKVMNeedsTheProcessorFlagOnX86(t *testing.T) {
	blocked := capableHost(t).kvmObstacle(vm.HostArch, "fpu hypervisor svm_lock")
	if (blocked != nil) != (vm.HostArch == api.AMD64) {
		t.Errorf("got the obstacle %v on %s", blocked, vm.HostArch)
	}
}

func TestFingerprintFollowsWhatARestoreNeeds(t *testing.T) {
	host := capableHost(t)
	seen := map[string]string{}
	expectNew := func(change, accel string) {
		found, err := fakeDriver(accel, host).Probe(t.Context(), nativeGuest())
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
		{
			"ID=\"rocky\"\r\nID_LIKE=\"rhel centos fedora\"\r\n",
			"qemu-system-aarch64", "with `sudo dnf install edk2-aarch64`",
		},
		{"ID=nixos\n", "other", "from your distribution"},
	} {
		host := fakeHost(t, map[string]string{"/etc/os-release": c.release, "/bin/" + c.binary: ""})
		_, err := fakeDriver("tcg", host).Probe(t.Context(), vm.Hardware{Arch: api.ARM64, Boot: vm.BootEFI})
		if !errdefs.Is(err, api.CodeMissingDependency) || !strings.Contains(errdefs.From(err).Hint, c.want) {
			t.Errorf("%q: got %#v, want a hint %s", c.release, err, c.want)
		}
	}
}

func TestAGitHubJobIsNotToldToLogInAgain(t *testing.T) {
	for value, want := range map[string]string{"true": "sudo chmod 666 /dev/kvm", "": "log in again"} {
		t.Setenv("GITHUB_ACTIONS", value)
		if remedy := kvmDeviceObstacle(fs.ErrPermission).remedy; !strings.Contains(remedy, want) {
			t.Errorf("with GITHUB_ACTIONS=%q: got %q, want %q", value, remedy, want)
		}
	}
}

func TestRedHatsQEMU(t *testing.T) {
	foreignGuest := nativeGuest()
	foreignGuest.Arch = map[api.Arch]api.Arch{api.AMD64: api.ARM64, api.ARM64: api.AMD64}[vm.HostArch]
	host := fakeHost(t, map[string]string{"/etc/os-release": "ID=almalinux\nID_LIKE=\"rhel centos fedora\"\n"})
	d := fakeDriver("tcg", host)
	wantHint := func(hardware vm.Hardware, want string) {
		t.Helper()
		_, err := d.Probe(t.Context(), hardware)
		if !errdefs.Is(err, api.CodeMissingDependency) || !strings.Contains(errdefs.From(err).Hint, want) {
			t.Errorf("got %#v, want the hint %q", err, want)
		}
	}
	wantHint(nativeGuest(), "`sudo dnf install qemu-kvm`")

	addFiles(t, host, map[string]string{redHatQEMU: complaining("'virtio-gpu-pci' is not a valid device model name")})
	wantHint(foreignGuest, "runs only "+string(vm.HostArch)+" guests")
	_, err := d.Start(t.Context(), hypervisor.Spec{Hardware: nativeGuest()})
	if !errdefs.Is(err, api.CodeMissingDependency) || !strings.Contains(err.Error(), "virtio-gpu-pci") {
		t.Errorf("without a device: %v", err)
	}

	// Users often give it the usual name with a link.
	must(t, os.Mkdir(host.path("/bin"), 0o755))
	must(t, os.Symlink(host.path(redHatQEMU), host.path("/bin/qemu-system-aarch64")))
	nested := vm.Hardware{OS: api.Linux, Arch: api.ARM64, Extras: vm.Extras{Nested: true}}
	if _, err := d.Probe(t.Context(), nested); !errdefs.Is(err, api.CodeUnsupported) {
		t.Errorf("nested on arm64: %v", err)
	}
}

func TestRefusedRegistersGiveWayToABoot(t *testing.T) {
	for words, isRestore := range map[string]bool{
		"Failed to put registers after init: Invalid argument":   true,
		"Restoring resisters after init: Failed to set MSRs":     true,
		"Could not open 'disk.qcow2': No such file or directory": false,
	} {
		host := fakeHost(t, map[string]string{nativeQEMU: complaining(words), "/state": "", "/ram": ""})
		spec := hypervisor.Spec{Hardware: nativeGuest()}
		spec.Restore = &hypervisor.SavedMemory{State: host.path("/state"), RAM: host.path("/ram")}
		must(t, os.Truncate(spec.Restore.RAM, int64(spec.Hardware.MemoryMB)<<20))
		_, err := fakeDriver("tcg", host).Start(t.Context(), spec)
		if err == nil || !strings.Contains(err.Error(), words) || errors.Is(err, hypervisor.ErrRestore) != isRestore {
			t.Errorf("got %v, want ErrRestore to be %t", err, isRestore)
		}
	}
}

func TestUnsupportedGuests(t *testing.T) {
	d := fakeDriver("auto", capableHost(t))
	for name, change := range map[string]func(*hypervisor.Spec){
		"macOS":     func(s *hypervisor.Spec) { s.Hardware.OS = api.MacOS },
		"riscv64":   func(s *hypervisor.Spec) { s.Hardware.Arch = "riscv64" },
		"Rosetta":   func(s *hypervisor.Spec) { s.Hardware.Extras.Rosetta = true },
		"clipboard": func(s *hypervisor.Spec) { s.Hardware.Extras.Clipboard = true },
		"nested":    func(s *hypervisor.Spec) { s.Hardware.Extras.Nested = true },
		"3840x2160": func(s *hypervisor.Spec) { s.Hardware.Display = vm.Display{Width: 3840, Height: 2160} },
		"folders":   func(s *hypervisor.Spec) { s.Shares = []vm.Mount{{}} },
	} {
		spec := hypervisor.Spec{Hardware: nativeGuest()}
		change(&spec)
		_, err := d.Start(t.Context(), spec)
		if !errdefs.Is(err, api.CodeUnsupported) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFailedStartQuotesTheEndOfStderr(t *testing.T) {
	script := "#!/bin/sh\ni=0; while [ $i -lt 2000 ]; do echo complaint $i >&2; i=$((i+1)); done; exit 3\n"
	host := fakeHost(t, map[string]string{"/bin/qemu-system-" + archName(vm.HostArch): script})
	_, err := fakeDriver("tcg", host).Start(t.Context(), hypervisor.Spec{Hardware: nativeGuest()})
	if !errdefs.Is(err, api.CodeBootFailed) ||
		!strings.HasSuffix(err.Error(), "complaint 1999") || len(err.Error()) > 2*tailSize {
		t.Errorf("got %v", err)
	}
}
