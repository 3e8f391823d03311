package qemu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const withoutNestingHint = "Leave out --nested (nested), " +
	"or turn it off with `mirage set NAME --nested=false` (vm_configure)."

// acceleration is the choice between KVM and emulation.
type acceleration struct {
	kvm     bool
	notices []string
}

func (a acceleration) name() string {
	if a.kvm {
		return "kvm"
	}
	return "tcg"
}

// obstacle is why KVM is not used, and what would change that.
type obstacle struct{ reason, remedy string }

// emulation returns the choice to emulate, with a notice that names the obstacle.
func (o obstacle) emulation() acceleration {
	text := fmt.Sprintf(
		"The guest is emulated, which is slower and isolates less than KVM, because %s. %s",
		o.reason, o.remedy)
	return acceleration{notices: []string{notice.Remark(text)}}
}

// acceleration chooses how the hardware runs. setting is the value of MIRAGE_ACCEL.
func (h hostFiles) acceleration(setting string, hardware vm.Hardware) (acceleration, error) {
	setting = strings.ToLower(strings.TrimSpace(setting))
	switch setting {
	case "tcg":
		return acceleration{}, nil // It was asked for, so it needs no notice.
	case "", "auto", "kvm":
	default:
		return acceleration{}, errdefs.New(api.CodeInvalidArgument, "MIRAGE_ACCEL is %q", setting).
			WithHint("Set it to auto, kvm or tcg.")
	}
	if blocked := h.kvmObstacle(hardware.Arch, h.processor()); blocked != nil {
		if setting == "kvm" {
			return acceleration{}, errdefs.New(api.CodeUnsupported,
				"MIRAGE_ACCEL is kvm, but %s", blocked.reason).
				WithHint("%s Or unset MIRAGE_ACCEL to emulate the guest.", blocked.remedy)
		}
		return blocked.emulation(), nil
	}
	if hardware.Extras.Nested {
		if err := h.checkNesting(hardware.Arch); err != nil {
			return acceleration{}, err
		}
	}
	return acceleration{kvm: true}, nil
}

// kvmObstacle returns nil if KVM can run guests of arch.
func (h hostFiles) kvmObstacle(arch api.Arch, processor string) *obstacle {
	if arch != vm.HostArch {
		return &obstacle{
			reason: fmt.Sprintf("the guest is %s and the host is %s", arch, vm.HostArch),
			remedy: fmt.Sprintf("KVM runs only %s guests here.", vm.HostArch),
		}
	}
	// Some sandboxes have a /dev/kvm although their processor cannot run VMs.
	flags := strings.Fields(processor)
	if arch == api.AMD64 && !slices.Contains(flags, "vmx") && !slices.Contains(flags, "svm") {
		return &obstacle{
			reason: "the processor shows neither vmx nor svm",
			remedy: "Turn on virtualization in the firmware, " +
				"or nested virtualization if this host is a VM.",
		}
	}
	return kvmDeviceObstacle(h.tryOpen(kvmDevice))
}

// kvmDeviceObstacle explains the outcome of opening the KVM device.
func kvmDeviceObstacle(err error) *obstacle {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission) && os.Getenv("GITHUB_ACTIONS") == "true":
		// A job cannot log in again, so a new group would not reach it.
		return &obstacle{
			reason: "this user may not open " + kvmDevice,
			remedy: "Run `sudo chmod 666 " + kvmDevice + "` in an earlier step of the job.",
		}
	case errors.Is(err, fs.ErrPermission):
		return &obstacle{
			reason: "this user may not open " + kvmDevice,
			remedy: "Run `sudo usermod -aG kvm $USER` and log in again.",
		}
	default:
		return &obstacle{
			reason: "there is no working " + kvmDevice,
			remedy: "Load the kvm module, or pass " + kvmDevice + " into this container.",
		}
	}
}

// checkNesting fails unless a guest under KVM can run VMs of its own.
func (h hostFiles) checkNesting(arch api.Arch) error {
	if arch != api.AMD64 {
		return errdefs.New(api.CodeUnsupported,
			"under KVM, Mirage has nested virtualization only on x86-64").
			WithHint("%s", withoutNestingHint)
	}
	for _, module := range []string{"kvm_intel", "kvm_amd"} {
		nested := h.read("/sys/module/" + module + "/parameters/nested")
		if nested == "Y" || nested == "1" {
			return nil
		}
	}
	return errdefs.New(api.CodeUnsupported, "KVM on this host does not allow nested virtualization").
		WithHint("Load kvm_intel or kvm_amd with nested=1.")
}
