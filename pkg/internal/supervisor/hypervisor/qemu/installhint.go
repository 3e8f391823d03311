package qemu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// dependency is something that the driver needs from the host's distribution.
type dependency int

const (
	emulatorPackage dependency = iota
	firmwarePackage
)

// packages names the package of each dependency. One that cannot be had is left out.
type packages map[dependency]string

// distribution says how a family of Linux systems installs each dependency.
type distribution struct {
	// ids are the family's names in /etc/os-release.
	ids     []string
	install string
	// amd64 and arm64 are the packages for guests of that architecture.
	amd64, arm64 packages
}

// distributions are tried in order. The first also stands in for one that is not listed.
var distributions = []distribution{
	{
		ids:     []string{"debian"},
		install: "apt-get install",
		amd64:   packages{emulatorPackage: "qemu-system-x86", firmwarePackage: "ovmf"},
		arm64:   packages{emulatorPackage: "qemu-system-arm", firmwarePackage: "qemu-efi-aarch64"},
	},
	{
		// These come before Fedora, which they also name as their origin.
		ids:     []string{"rhel", "centos", "ol"},
		install: "dnf install",
		amd64:   redHatPackages(api.AMD64, "edk2-ovmf"),
		arm64:   redHatPackages(api.ARM64, "edk2-aarch64"),
	},
	{
		ids:     []string{"fedora"},
		install: "dnf install",
		amd64:   packages{emulatorPackage: "qemu-system-x86", firmwarePackage: "edk2-ovmf"},
		arm64:   packages{emulatorPackage: "qemu-system-aarch64", firmwarePackage: "edk2-aarch64"},
	},
	{
		ids:     []string{"arch"},
		install: "pacman -S",
		amd64:   packages{emulatorPackage: "qemu-system-x86", firmwarePackage: "edk2-ovmf"},
		arm64:   packages{emulatorPackage: "qemu-system-aarch64", firmwarePackage: "edk2-aarch64"},
	},
	{
		ids:     []string{"suse"},
		install: "zypper install",
		amd64:   packages{emulatorPackage: "qemu-x86", firmwarePackage: "qemu-ovmf-x86_64"},
		arm64:   packages{emulatorPackage: "qemu-arm", firmwarePackage: "qemu-uefi-aarch64"},
	},
	{
		ids:     []string{"alpine"},
		install: "apk add",
		amd64:   packages{emulatorPackage: "qemu-system-x86_64", firmwarePackage: "ovmf"},
		arm64:   packages{emulatorPackage: "qemu-system-aarch64", firmwarePackage: "aavmf"},
	},
}

// redHatPackages has no emulator for an architecture other than the host's.
func redHatPackages(arch api.Arch, firmware string) packages {
	if arch != vm.HostArch {
		return packages{firmwarePackage: firmware}
	}
	return packages{emulatorPackage: "qemu-kvm", firmwarePackage: firmware}
}

// installHint names the command that installs what is missing on this host.
func (h hostFiles) installHint(missing dependency, arch api.Arch) string {
	opening := "Install it with"
	distro, known := h.distribution()
	if !known {
		opening = "Install it from your distribution; on Debian that is"
		distro = distributions[0]
	}
	name := distro.amd64[missing]
	if arch == api.ARM64 {
		name = distro.arm64[missing]
	}
	if name == "" {
		return fmt.Sprintf("This distribution's QEMU runs only %s guests. "+
			"Leave out --arch (arch), or build QEMU yourself.", vm.HostArch)
	}
	return fmt.Sprintf("%s `sudo %s %s`.", opening, distro.install, name)
}

// distribution finds the host's entry in distributions.
func (h hostFiles) distribution() (distribution, bool) {
	hostIDs := h.distributionIDs()
	for _, candidate := range distributions {
		for _, id := range candidate.ids {
			if slices.Contains(hostIDs, id) {
				return candidate, true
			}
		}
	}
	return distribution{}, false
}

// distributionIDs names the host's distribution and those that it derives from.
func (h hostFiles) distributionIDs() []string {
	var ids []string
	for line := range strings.Lines(h.read("/etc/os-release")) {
		key, value, _ := strings.Cut(line, "=")
		if key == "ID" || key == "ID_LIKE" {
			ids = append(ids, strings.Fields(strings.Trim(value, "\"' \r\n"))...)
		}
	}
	return ids
}
