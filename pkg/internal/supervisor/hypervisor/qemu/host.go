package qemu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	kvmDevice   = "/dev/kvm"
	vsockDevice = "/dev/vhost-vsock"
)

// hostFiles is the root below which the host's /dev, /proc, /sys and /etc lie.
type hostFiles string

func (h hostFiles) path(name string) string { return filepath.Join(string(h), name) }

// read returns the trimmed content of a small file, or nothing.
func (h hostFiles) read(name string) string {
	data, _ := os.ReadFile(h.path(name))
	return strings.TrimSpace(string(data))
}

func (h hostFiles) opens(device string) error {
	file, err := os.OpenFile(h.path(device), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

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

func (o obstacle) emulation() acceleration {
	return acceleration{notices: []string{notice.Remark(fmt.Sprintf(
		"The guest is emulated, which is slower and isolates less than KVM, because %s. %s", o.reason, o.remedy))}}
}

func (h hostFiles) acceleration(choice string, hardware vm.Hardware) (acceleration, error) {
	choice = strings.ToLower(strings.TrimSpace(choice))
	switch choice {
	case "tcg":
		return obstacle{"MIRAGE_ACCEL is tcg", "Unset it to use KVM where the host has it."}.emulation(), nil
	case "", "auto", "kvm":
	default:
		return acceleration{}, errdefs.New(api.CodeInvalidArgument, "MIRAGE_ACCEL is %q", choice).WithHint("Set it to auto, kvm or tcg.")
	}
	if blocked := h.kvmObstacle(hardware.Arch, h.processor()); blocked != nil {
		if choice == "kvm" {
			return acceleration{}, errdefs.New(api.CodeUnsupported, "MIRAGE_ACCEL is kvm, but %s", blocked.reason).
				WithHint("%s Or unset MIRAGE_ACCEL to emulate the guest.", blocked.remedy)
		}
		return blocked.emulation(), nil
	}
	if hardware.Extras.Nested && hardware.Arch != api.AMD64 {
		return acceleration{}, errdefs.New(api.CodeUnsupported, "under KVM, Mirage has nested virtualization only on x86-64").
			WithHint("%s", withoutNestingHint)
	}
	if hardware.Extras.Nested && !h.nests() {
		return acceleration{}, errdefs.New(api.CodeUnsupported, "KVM on this host does not allow nested virtualization").
			WithHint("Load kvm_intel or kvm_amd with nested=1.")
	}
	return acceleration{kvm: true}, nil
}

const withoutNestingHint = "Leave out --nested, or turn it off with `mirage set NAME --nested=false` (vm_configure)."

func (h hostFiles) kvmObstacle(arch api.Arch, processor string) *obstacle {
	if arch != vm.HostArch {
		return &obstacle{fmt.Sprintf("the guest is %s and the host is %s", arch, vm.HostArch), fmt.Sprintf("KVM runs only %s guests here.", vm.HostArch)}
	}
	// Some sandboxes have a /dev/kvm that the processor cannot back.
	if flags := strings.Fields(processor); arch == api.AMD64 && !slices.Contains(flags, "vmx") && !slices.Contains(flags, "svm") {
		return &obstacle{"the processor shows neither vmx nor svm", "Turn on virtualization in the firmware, or nested virtualization if this host is a VM."}
	}
	return kvmDeviceObstacle(h.opens(kvmDevice))
}

// kvmDeviceObstacle explains the outcome of opening the KVM device.
func kvmDeviceObstacle(err error) *obstacle {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission) && os.Getenv("GITHUB_ACTIONS") == "true":
		// A job cannot log in again, so a new group would not reach it.
		return &obstacle{"this user may not open " + kvmDevice, "Run `sudo chmod 666 " + kvmDevice + "` in an earlier step of the job."}
	case errors.Is(err, fs.ErrPermission):
		return &obstacle{"this user may not open " + kvmDevice, "Run `sudo usermod -aG kvm $USER` and log in again."}
	default:
		return &obstacle{"there is no working " + kvmDevice, "Load the kvm module, or pass " + kvmDevice + " into this container."}
	}
}

func (h hostFiles) nests() bool {
	return slices.ContainsFunc([]string{"kvm_intel", "kvm_amd"}, func(module string) bool {
		nested := h.read("/sys/module/" + module + "/parameters/nested")
		return nested == "Y" || nested == "1"
	})
}
