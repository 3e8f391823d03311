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
	"errors"
	"runtime"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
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
	accel     string
	transport config.Transport
	host      hostFiles
	// listeners returns the host's vsock ports on which something listens.
	listeners func() ([]uint32, error)
}

// New returns the driver. accel is the value of MIRAGE_ACCEL. An empty transport is auto.
func New(accel string, transport config.Transport) hypervisor.Driver {
	return driver{accel: accel, transport: transport, host: "/", listeners: hostVsockListeners}
}

func (d driver) Probe(_ context.Context, hardware vm.Hardware) (vm.Hypervisor, error) {
	host, err := d.survey(hardware)
	if err != nil {
		return vm.Hypervisor{}, err
	}
	fingerprints, err := host.fingerprints()
	if err != nil {
		return vm.Hypervisor{}, err
	}
	return vm.Hypervisor{
		Program:           host.program.binary,
		Driver:            "qemu",
		Accelerator:       host.name(),
		Emulated:          !host.kvm,
		Transport:         transportName(host.transport.vsock),
		TransportReason:   host.transport.reason,
		Notices:           host.downgrades(hardware),
		Fingerprint:       fingerprints[0],
		OtherFingerprints: fingerprints[1:],
		Overlays:          true,
		MTU:               mtu(hardware),
	}, nil
}

func (d driver) Start(ctx context.Context, spec hypervisor.Spec) (hypervisor.Machine, error) {
	if len(spec.Shares) > 0 {
		return nil, errdefs.New(api.CodeUnsupported,
			"on QEMU only a guest with Mirage's agent can mount host folders").
			WithHint("Install the agent with `mirage prep` (vm_prep).")
	}
	host, err := d.survey(spec.Hardware)
	if err != nil {
		return nil, err
	}
	chosen, err := d.choose(host, spec)
	if err != nil {
		return nil, err
	}
	report, err := host.report(chosen)
	if err != nil {
		return nil, err
	}
	if spec.Bridge != "" {
		spec.Frames, err = openTap(ctx, spec.Bridge)
		if err != nil {
			return nil, err
		}
		defer spec.Frames.Close()
	}
	var keptVariables string
	if spec.Hardware.Boot == vm.BootEFI {
		keptVariables, err = chosen.firmware.prepareVariables(spec.NVRAM)
		if err != nil {
			return nil, err
		}
	}
	m, err := start(ctx, chosen, spec)
	if err != nil {
		// A failed start cannot carry the notice that the UEFI variables were reset. So the
		// old ones are put back, and the next start resets them and says so.
		if keptVariables != "" {
			err = errors.Join(err, putBackVariables(keptVariables, spec.NVRAM))
		}
		return nil, err
	}
	if keptVariables != "" {
		report.Notices = append(report.Notices, replacedVariablesNotice(keptVariables))
	}
	m.report = report
	return m, nil
}

func checkHardware(hardware vm.Hardware) error {
	switch {
	case runtime.GOOS != "linux":
		return errdefs.New(api.CodeUnsupported, "Mirage drives QEMU only on Linux")
	case hardware.OS == api.MacOS || hardware.Boot == vm.BootMacOS:
		return errdefs.New(api.CodeUnsupported, "macOS guests run only on a Mac with Apple silicon").
			WithHint("Use a Linux guest here, or run Mirage on a Mac.")
	case archName(hardware.Arch) == "":
		return errdefs.New(api.CodeUnsupported, "there is no architecture %q", hardware.Arch).
			WithHint("Use amd64 or arm64.")
	case hardware.Display.Width > maxWidth || hardware.Display.Height > maxHeight:
		return errdefs.New(api.CodeUnsupported,
			"a display of %s is larger than the %dx%d that QEMU can show",
			hardware.Display, maxWidth, maxHeight).
			WithHint("Pick a smaller one with `mirage set NAME --display WxH` (vm_configure).")
	}
	if extra := macOnlyExtra(hardware.Extras); extra != "" {
		return errdefs.New(api.CodeUnsupported, "only a VM on a Mac can have %s", extra).
			WithHint("Turn it off with `mirage set` (vm_configure).")
	}
	return hypervisor.CheckSettings(hardware, knownSettings)
}

// macOnlyExtra names the first of the extras that only Apple's framework has, or is empty.
func macOnlyExtra(extras vm.Extras) string {
	switch {
	case extras.Rosetta:
		return "Rosetta"
	case extras.Audio:
		return "audio"
	case extras.Microphone:
		return "a microphone"
	case extras.Clipboard:
		return "a shared clipboard"
	}
	return ""
}

// archName is QEMU's name for arch, or empty.
func archName(arch api.Arch) string {
	switch arch {
	case api.AMD64:
		return "x86_64"
	case api.ARM64:
		return "aarch64"
	}
	return ""
}

func mtu(hardware vm.Hardware) int {
	if hardware.OS == api.Linux {
		return largeMTU
	}
	return ethernetMTU
}
