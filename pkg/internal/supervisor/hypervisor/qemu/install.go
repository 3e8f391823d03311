package qemu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

type dependency int

const (
	emulatorPackage dependency = iota
	firmwarePackage
)

// distribution says how a family of Linux systems installs each dependency.
type distribution struct {
	id, install  string
	amd64, arm64 [2]string
}

// installHint names the command that installs what is missing on this host.
func (h hostFiles) installHint(missing dependency, arch api.Arch) string {
	distributions := []distribution{
		{"debian", "apt-get install", [2]string{"qemu-system-x86", "ovmf"}, [2]string{"qemu-system-arm", "qemu-efi-aarch64"}},
		// These come before Fedora, which they also name as their origin.
		{"rhel", "dnf install", redHatPackages(api.AMD64, "edk2-ovmf"), redHatPackages(api.ARM64, "edk2-aarch64")},
		{"centos", "dnf install", redHatPackages(api.AMD64, "edk2-ovmf"), redHatPackages(api.ARM64, "edk2-aarch64")},
		{"ol", "dnf install", redHatPackages(api.AMD64, "edk2-ovmf"), redHatPackages(api.ARM64, "edk2-aarch64")},
		{"fedora", "dnf install", [2]string{"qemu-system-x86", "edk2-ovmf"}, [2]string{"qemu-system-aarch64", "edk2-aarch64"}},
		{"arch", "pacman -S", [2]string{"qemu-system-x86", "edk2-ovmf"}, [2]string{"qemu-system-aarch64", "edk2-aarch64"}},
		{"suse", "zypper install", [2]string{"qemu-x86", "qemu-ovmf-x86_64"}, [2]string{"qemu-arm", "qemu-uefi-aarch64"}},
		{"alpine", "apk add", [2]string{"qemu-system-x86_64", "ovmf"}, [2]string{"qemu-system-aarch64", "aavmf"}},
	}
	family, chosen := h.family(), distributions[0]
	opening := "Install it from your distribution; on Debian that is"
	if i := slices.IndexFunc(distributions, func(d distribution) bool { return slices.Contains(family, d.id) }); i >= 0 {
		chosen, opening = distributions[i], "Install it with"
	}
	packages := chosen.amd64
	if arch == api.ARM64 {
		packages = chosen.arm64
	}
	if packages[missing] == "" {
		return fmt.Sprintf("This distribution's QEMU runs only %s guests. Leave out --arch, or build QEMU yourself.", vm.HostArch)
	}
	return fmt.Sprintf("%s `sudo %s %s`.", opening, chosen.install, packages[missing])
}

// redHatPackages has no emulator for an architecture other than the host's.
func redHatPackages(arch api.Arch, firmware string) [2]string {
	if arch != vm.HostArch {
		return [2]string{"", firmware}
	}
	return [2]string{"qemu-kvm", firmware}
}

// family lists the host's distribution and those that it derives from.
func (h hostFiles) family() (ids []string) {
	for line := range strings.Lines(h.read("/etc/os-release")) {
		if key, value, _ := strings.Cut(line, "="); key == "ID" || key == "ID_LIKE" {
			ids = append(ids, strings.Fields(strings.Trim(value, "\"' \r\n"))...)
		}
	}
	return ids
}
