// Package qemu runs guests on QEMU 7.2 and later, on a Linux host.
//
// Every channel to QEMU is a socket pair handed over as a descriptor, so there
// is no path or port by which another process could reach a VM.
//
// Guest RAM is always private to its QEMU. A save splits the migration stream
// into a flat RAM image and the rest; a restore maps that image copy-on-write,
// so that forks start at once and share the pages they leave unchanged.
package qemu

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// layoutVersion must grow with every change to the arguments that alters a
// guest's devices, since memory saved before it can no longer be restored.
const layoutVersion = 2

const (
	// largeMTU makes up for the segmentation offload that a datagram socket lacks.
	largeMTU    = 65520
	ethernetMTU = 1500
)

// QEMU 7.2 crops a larger screen.
const maxWidth, maxHeight = 2560, 2048

type driver struct {
	accel string
	host  hostFiles
}

// New returns the driver. accel is the value of MIRAGE_ACCEL.
func New(accel string) hypervisor.Driver {
	return driver{accel: accel, host: "/"}
}

// platform is how this host runs one kind of hardware.
type platform struct {
	acceleration
	binary   string
	firmware firmware // only for vm.BootEFI
}

func (d driver) Probe(_ context.Context, hardware vm.Hardware) (hypervisor.Host, error) {
	p, err := d.platform(hardware, "")
	if err != nil {
		return hypervisor.Host{}, err
	}
	fingerprint, err := p.fingerprint()
	if err != nil {
		return hypervisor.Host{}, err
	}
	return hypervisor.Host{
		Driver:      "qemu",
		Accelerator: p.name(),
		Emulated:    !p.kvm,
		Notices:     p.notices,
		Fingerprint: fingerprint,
		Overlays:    true,
		MTU:         mtu(hardware),
	}, nil
}

func (d driver) Start(ctx context.Context, spec hypervisor.Spec) (hypervisor.Machine, error) {
	if len(spec.Shares) > 0 {
		return nil, errdefs.New(errdefs.Unsupported, "on QEMU only a guest with Mirage's agent can mount host folders").
			WithHint("Install the agent with `mirage prep` (vm_prep).")
	}
	p, err := d.platform(spec.Hardware, spec.NVRAM)
	if err != nil {
		return nil, err
	}
	if spec.Hardware.Boot == vm.BootEFI {
		if err := p.firmware.ensureNVRAM(spec.NVRAM); err != nil {
			return nil, err
		}
	}
	if spec.Bridge != "" {
		if spec.Frames, err = openTap(ctx, spec.Bridge); err != nil {
			return nil, err
		}
		defer spec.Frames.Close()
	}
	m, err := start(ctx, p, spec)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// platform looks at the host without running anything, since every start waits
// for it. The firmware that it picks fits the variable store nvram, if that exists.
func (d driver) platform(hardware vm.Hardware, nvram string) (p platform, err error) {
	if err := checkHardware(hardware); err != nil {
		return p, err
	}
	if p.acceleration, err = d.host.acceleration(d.accel, hardware); err != nil {
		return p, err
	}
	program := "qemu-system-" + archName(hardware.Arch)
	if p.binary, err = exec.LookPath(program); err != nil {
		return p, errdefs.New(errdefs.MissingDependency, "QEMU is not installed: there is no %s on the PATH", program).
			WithHint("%s", d.host.installHint(emulatorPackage, hardware.Arch))
	}
	if hardware.Boot == vm.BootEFI {
		p.firmware, err = d.host.firmware(hardware.Arch, p.binary, nvram)
	}
	return p, err
}

func (p platform) fingerprint() (string, error) {
	sum := sha256.New()
	fmt.Fprintln(sum, layoutVersion, p.kvm, p.vsock, p.processor)
	for _, path := range []string{p.binary, p.firmware.code} {
		if path == "" {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(sum, info.Name(), info.Size(), info.ModTime().UnixNano())
	}
	return fmt.Sprintf("qemu-%s-%x", p.name(), sum.Sum(nil)[:8]), nil
}

func checkHardware(hardware vm.Hardware) error {
	switch {
	case runtime.GOOS != "linux":
		return errdefs.New(errdefs.Unsupported, "Mirage drives QEMU only on Linux")
	case hardware.OS == vm.MacOS || hardware.Boot == vm.BootMacOS:
		return errdefs.New(errdefs.Unsupported, "macOS guests run only on a Mac with Apple silicon").
			WithHint("Use a Linux guest here, or run Mirage on a Mac.")
	case archName(hardware.Arch) == "":
		return errdefs.New(errdefs.Unsupported, "there is no architecture %q", hardware.Arch).WithHint("Use amd64 or arm64.")
	case hardware.Display.Width > maxWidth || hardware.Display.Height > maxHeight:
		return errdefs.New(errdefs.Unsupported, "a display of %s is larger than the %dx%d that QEMU can show", hardware.Display, maxWidth, maxHeight).
			WithHint("Pick a smaller one with `mirage set NAME --display WxH` (vm_configure).")
	}
	for _, extra := range []struct {
		name   string
		wanted bool
	}{
		{"Rosetta", hardware.Extras.Rosetta},
		{"audio", hardware.Extras.Audio},
		{"a microphone", hardware.Extras.Microphone},
		{"a shared clipboard", hardware.Extras.Clipboard},
	} {
		if extra.wanted {
			return errdefs.New(errdefs.Unsupported, "only a VM on a Mac can have %s", extra.name).
				WithHint("Turn it off with `mirage set` (vm_configure).")
		}
	}
	return nil
}

// archName is QEMU's name for arch, or empty.
func archName(arch vm.Arch) string {
	return map[vm.Arch]string{vm.AMD64: "x86_64", vm.ARM64: "aarch64"}[arch]
}

func mtu(hardware vm.Hardware) int {
	if hardware.OS == vm.Linux {
		return largeMTU
	}
	return ethernetMTU
}
