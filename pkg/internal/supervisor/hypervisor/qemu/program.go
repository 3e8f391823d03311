package qemu

import (
	"os/exec"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// redHatQEMU is the only QEMU of RHEL and its rebuilds. It runs only the host's architecture.
const redHatQEMU = "/usr/libexec/qemu-kvm"

// program is an installed QEMU.
type program struct {
	binary string
	// target is binary without symbolic links. On NixOS, QEMU's data lies only beside that.
	target string
}

// isRedHats reports whether this is Red Hat's build. That has every device that Mirage
// uses, but on arm64 it lacks most processor models and nested virtualization.
func (p program) isRedHats() bool {
	return filepath.Base(p.target) == filepath.Base(redHatQEMU)
}

func (h hostFiles) findQEMU(hardware vm.Hardware) (program, error) {
	name := "qemu-system-" + archName(hardware.Arch)
	binary, err := exec.LookPath(name)
	if err != nil && hardware.Arch == vm.HostArch {
		binary, err = exec.LookPath(h.path(redHatQEMU))
	}
	if err != nil {
		return program{}, errdefs.New(api.CodeMissingDependency,
			"QEMU is not installed: there is no %s on the PATH", name).
			WithHint("%s", h.installHint(emulatorPackage, hardware.Arch))
	}
	target, err := filepath.EvalSymlinks(binary)
	if err != nil {
		return program{}, err
	}
	found := program{binary: binary, target: target}
	if found.isRedHats() && hardware.Arch == api.ARM64 && hardware.Extras.Nested {
		return program{}, errdefs.New(api.CodeUnsupported,
			"Red Hat's QEMU has no nested virtualization for arm64").
			WithHint("%s", withoutNestingHint)
	}
	return found, nil
}
