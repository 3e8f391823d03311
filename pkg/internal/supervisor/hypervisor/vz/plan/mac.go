// Package plan makes the Apple driver's decisions: what a Mac can run, which
// devices a guest gets, and what the framework's errors mean. It never calls
// the framework, so it builds and is tested everywhere.
package plan

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The first releases of macOS with each ability.
const (
	oldestHost       = 13
	savingSince      = 14
	macKeyboardSince = 14
	keychainSince    = 15
	provisionSince   = 27
)

// layout counts the changes to the devices that Make picks. A memory saved
// with other devices cannot be restored.
const layout = 1

// Rosetta says whether a host can translate x86-64 programs for Linux guests.
type Rosetta int

// The states of Rosetta.
const (
	RosettaUnsupported Rosetta = iota
	RosettaMissing
	RosettaInstalled
)

// Mac holds the facts about the host that the driver's decisions rest on.
type Mac struct {
	// Release and Build are the version of macOS, such as 15.3.1 and 24D70.
	Release, Build       string
	Arch                 api.Arch
	MaxCPUs, MaxMemoryMB int
	// Nested says that a guest can run VMs of its own.
	Nested  bool
	Rosetta Rosetta
	// Intel says that Mirage sees an x86-64 processor, and Translated that this is
	// only Rosetta's imitation of one.
	Intel, Translated bool
}

func major(release string) int {
	first, _, _ := strings.Cut(release, ".")
	number, _ := strconv.Atoi(first) // an unreadable release counts as the oldest
	return number
}

// CanSave says why this host cannot save a guest's memory, if it cannot.
func (m Mac) CanSave() error {
	if m.Intel {
		return IntelCannotSave()
	}
	if major(m.Release) < savingSince {
		return m.tooOld("saving a VM's memory", savingSince)
	}
	return nil
}

func (m Mac) whyNoSave() string {
	if err := m.CanSave(); err != nil {
		return err.Error()
	}
	return ""
}

// Provisions reports whether macOS makes the first account of a guest by itself.
func (m Mac) Provisions(guestRelease string) bool {
	return min(major(m.Release), major(guestRelease)) >= provisionSince
}

// NeedsKeychain reports whether starting the hardware takes an unlocked login keychain.
func (m Mac) NeedsKeychain(hardware vm.Hardware) bool {
	return hardware.Boot == vm.BootMacOS && major(m.Release) >= keychainSince
}

// Probe says how this host would run the hardware, or why it cannot.
func (m Mac) Probe(hardware vm.Hardware) (vm.Hypervisor, error) {
	if err := m.check(hardware); err != nil {
		return vm.Hypervisor{}, err
	}
	return vm.Hypervisor{
		CannotSave:  m.whyNoSave(),
		Driver:      "vz",
		Accelerator: "vz",
		MacRelease:  m.Release,
		Fingerprint: fmt.Sprintf("vz %s layout %d", m.Build, layout),
		Notices:     notices(hardware),
		MTU:         1500,

		Transport:       "vsock",
		TransportReason: "on a Mac it leads only to the VM's own supervisor",
	}, nil
}

// knownSettings are the optional ones that this driver handles. It refuses any other.
var knownSettings = []string{"display", "nested", "rosetta", "audio", "microphone", "clipboard", "vnc"}

func (m Mac) check(hardware vm.Hardware) error {
	if m.Intel {
		if err := m.checkIntel(hardware); err != nil {
			return err
		}
	}
	extras := hardware.Extras
	switch {
	case major(m.Release) < oldestHost:
		return m.tooOld("Mirage", oldestHost)
	case hardware.Arch != m.Arch:
		return errdefs.New(api.CodeUnsupported,
			"Virtualization.framework runs only %s guests, not %s", m.Arch, hardware.Arch).
			WithHint("Leave out --arch (arch). With --rosetta (rosetta), a Linux guest can run x86-64 programs.")
	case hardware.CPUs > m.MaxCPUs:
		return errdefs.New(api.CodeLimitExceeded,
			"%d CPUs were asked for, and this Mac allows %d", hardware.CPUs, m.MaxCPUs).
			WithHint("Ask for fewer with --cpus (cpus).")
	case hardware.MemoryMB > m.MaxMemoryMB:
		return errdefs.New(api.CodeLimitExceeded,
			"%d MiB of memory were asked for, and this Mac allows %d",
			hardware.MemoryMB, m.MaxMemoryMB).
			WithHint("Ask for less with --memory (memory_mb).")
	case extras.Nested && hardware.OS == api.MacOS:
		return refuseFlag("a macOS guest cannot run VMs of its own", "--nested")
	case extras.Nested && !m.Nested:
		return refuseFlag("nested virtualization needs macOS 15 and an M3 or newer", "--nested")
	case extras.Rosetta && hardware.OS != api.Linux:
		return refuseFlag("only Linux guests can borrow the host's Rosetta", "--rosetta")
	case extras.Rosetta && m.Rosetta == RosettaUnsupported:
		return refuseFlag("this Mac has no Rosetta for Linux", "--rosetta")
	case extras.Rosetta && m.Rosetta == RosettaMissing:
		return errdefs.New(api.CodeMissingDependency, "Rosetta is not installed").
			WithHint("Install it with `softwareupdate --install-rosetta`.")
	}
	return hypervisor.CheckSettings(hardware, knownSettings)
}

func refuseFlag(reason, flag string) error {
	return errdefs.New(api.CodeUnsupported, "%s", reason).
		WithHint("Leave it out, or turn it off with `mirage set NAME --%s=false` (vm_configure with %[1]s: false).",
			strings.TrimPrefix(flag, "--"))
}

func (m Mac) tooOld(what string, needs int) error {
	return errdefs.New(api.CodeUnsupported,
		"%s needs macOS %d or newer, and this Mac has %s", what, needs, m.Release).
		WithHint("Update macOS in System Settings.")
}
