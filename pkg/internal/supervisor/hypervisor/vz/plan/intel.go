package plan

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// IntelHasNoMacOS is an Intel Mac's answer to a macOS guest.
func IntelHasNoMacOS() error {
	return errdefs.New(api.CodeUnsupported, "macOS guests need Apple Silicon, and this is an Intel Mac").
		WithHint("This Mac can run Linux guests.")
}

// IntelCannotSave is an Intel Mac's answer to a save or a restore.
func IntelCannotSave() error {
	return errdefs.New(api.CodeUnsupported,
		"saving a VM's memory needs Apple Silicon, and this is an Intel Mac").
		WithHint("Stop the VM to snapshot or clone its disk alone.")
}

// IntelHasNoRosetta is an Intel Mac's answer to a guest that asks for Rosetta.
func IntelHasNoRosetta() error {
	const reason = "Rosetta needs Apple Silicon, and an Intel Mac runs x86-64 programs without it"
	return refuseFlag(reason, "--rosetta")
}

// checkIntel refuses what the framework offers only on Apple Silicon.
func (m Mac) checkIntel(hardware vm.Hardware) error {
	switch {
	case m.Translated:
		return errdefs.New(api.CodeUnsupported,
			"this Mirage was built for Intel Macs, and cannot start VMs under Rosetta").
			WithHint("Install the arm64 build, or build Mirage with an arm64 Go.")
	case hardware.OS == api.MacOS:
		return IntelHasNoMacOS()
	case hardware.Arch != m.Arch:
		return errdefs.New(api.CodeUnsupported,
			"an Intel Mac runs only %s guests, not %s", m.Arch, hardware.Arch).
			WithHint("Leave out --arch (arch).")
	case hardware.Extras.Rosetta:
		return IntelHasNoRosetta()
	}
	return nil
}
