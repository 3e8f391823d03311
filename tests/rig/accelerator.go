package rig

import "os"

// kvmVariable is set by `make test-kvm` alone, once it has found that the host has KVM.
const kvmVariable = "MIRAGE_TEST_KVM"

// Accelerator names what runs the tests' guests of the host's architecture: tcg,
// which is emulation, or kvm.
func Accelerator() string {
	if os.Getenv(kvmVariable) == "1" {
		return "kvm"
	}
	return "tcg"
}

// AccelSetting is the value of MIRAGE_ACCEL under which guests get that accelerator. For
// KVM it is auto, because kvm would refuse guests of the other architecture.
func AccelSetting() string {
	if Accelerator() == "kvm" {
		return "auto"
	}
	return "tcg"
}
