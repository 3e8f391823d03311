package qemu

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// platform is one way in which this host can run one kind of hardware. A saved memory
// can be restored only on the platform that it was saved on.
type platform struct {
	acceleration
	program
	coreKind
	vsock    bool
	firmware firmware // only for vm.BootEFI
}

// fingerprint names the platform. Saved memories record it, so after a change to what
// goes into it none of them can be restored, and their VMs boot instead.
func (p platform) fingerprint() (string, error) {
	sum := sha256.New()
	fmt.Fprintln(sum, layoutVersion, p.kvm, p.vsock, p.processor)
	for _, path := range []string{p.binary, p.firmware.code.Filename} {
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

// survey is what this host offers one kind of hardware. Each list has its best entry first.
type survey struct {
	acceleration
	program   program
	transport transport
	coreKinds []coreKind
	// firmwares has one empty entry for hardware that needs no firmware.
	firmwares []firmware
}

// survey looks at the host without running anything, since every start waits for it.
func (d driver) survey(hardware vm.Hardware) (survey, error) {
	if err := checkHardware(hardware); err != nil {
		return survey{}, err
	}
	accel, err := d.host.acceleration(d.accel, hardware)
	if err != nil {
		return survey{}, err
	}
	qemu, err := d.host.findQEMU(hardware)
	if err != nil {
		return survey{}, err
	}
	s := survey{
		acceleration: accel,
		program:      qemu,
		transport:    d.chooseTransport(accel.kvm),
		coreKinds:    []coreKind{{}},
		firmwares:    []firmware{{}},
	}
	if accel.kvm {
		s.coreKinds = d.host.coreKinds()
	}
	if hardware.Boot == vm.BootEFI {
		s.firmwares, err = d.host.firmwares(hardware.Arch, qemu)
		if err != nil {
			return survey{}, err
		}
	}
	return s, nil
}

// platforms lists the ways to run the hardware. A new VM gets the first.
func (s survey) platforms() []platform {
	vsockChoices := []bool{s.transport.vsock}
	if s.kvm {
		vsockChoices = append(vsockChoices, !s.transport.vsock)
	}
	var all []platform
	for _, vsock := range vsockChoices {
		for _, kind := range s.coreKinds {
			for _, firmware := range s.firmwares {
				all = append(all, platform{
					acceleration: s.acceleration,
					program:      s.program,
					coreKind:     kind,
					vsock:        vsock,
					firmware:     firmware,
				})
			}
		}
	}
	return all
}

// fingerprints has one entry for each of the platforms.
func (s survey) fingerprints() ([]string, error) {
	var all []string
	for _, p := range s.platforms() {
		fingerprint, err := p.fingerprint()
		if err != nil {
			return nil, err
		}
		all = append(all, fingerprint)
	}
	return all, nil
}

// downgrades returns a notice for each way in which the guest gets less than was asked for.
func (s survey) downgrades(hardware vm.Hardware) []string {
	notices := slices.Concat(s.notices, s.transport.notices)
	if pinned := len(s.coreKinds[0].pinned); pinned > 0 && pinned < hardware.CPUs {
		notices = append(notices, notice.Remark(fmt.Sprintf(
			"The guest's %d CPUs share %d of the host's cores, "+
				"because KVM cannot move them between cores of different kinds.",
			hardware.CPUs, pinned)))
	}
	return notices
}

// choose returns the platform for one start: the best one for a boot, and for a restore
// the one that the memory was saved on. It changes no file.
func (d driver) choose(s survey, spec hypervisor.Spec) (platform, error) {
	p := s.platforms()[0]
	if spec.Restore != nil && spec.Restore.Fingerprint != "" {
		var err error
		p, err = d.platformOf(s, *spec.Restore)
		if err != nil {
			return platform{}, err
		}
	}
	if spec.Hardware.Boot != vm.BootEFI {
		return p, nil
	}
	for _, candidate := range slices.Concat([]firmware{p.firmware}, s.firmwares) {
		if candidate.fits(spec.NVRAM) {
			p.firmware = candidate
			return p, nil
		}
	}
	// The firmware in a saved memory cannot go on with another variable store.
	if spec.Restore != nil {
		return platform{}, errRestore("no UEFI firmware on this host fits its variable store")
	}
	return p, nil
}

// platformOf finds the platform that a memory was saved on, if that can still be used.
func (d driver) platformOf(s survey, saved hypervisor.SavedMemory) (platform, error) {
	fingerprints, err := s.fingerprints()
	if err != nil {
		return platform{}, err
	}
	i := slices.Index(fingerprints, saved.Fingerprint)
	if i < 0 {
		return platform{}, errRestore("the hypervisor or the host has changed since it was saved")
	}
	p := s.platforms()[i]
	if saved.Disposable && p.vsock != s.transport.vsock {
		return platform{}, errRestore("the transport has changed to " + transportName(s.transport.vsock))
	}
	if p.vsock && d.host.tryOpen(vsockDevice) != nil {
		return platform{}, errRestore("it needs vsock, and " + noVsockDevice)
	}
	return p, nil
}

// report describes a start on the platform p.
func (s survey) report(p platform) (hypervisor.Report, error) {
	fingerprint, err := p.fingerprint()
	if err != nil {
		return hypervisor.Report{}, err
	}
	report := hypervisor.Report{Fingerprint: fingerprint}
	switch {
	case p.vsock && !s.transport.vsock:
		report.Notices = []string{s.transport.keptVsockNotice()}
	case !p.vsock && s.transport.vsock:
		report.Notices = []string{notice.Remark("The guest keeps the transport serial " +
			"until it restarts, because its memory was saved with it.")}
	}
	return report, nil
}

func errRestore(reason string) error {
	return errdefs.New(api.CodeCorrupt, "%w: %s", hypervisor.ErrRestore, reason)
}
