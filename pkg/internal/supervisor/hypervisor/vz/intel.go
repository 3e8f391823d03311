//go:build darwin && amd64 && (cgo || vzstub)

package vz

// This file takes the place of silicon.go on an Intel Mac. Package plan refuses
// most of these abilities first, with the same errors.

import (
	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
)

func newMacBootLoader() (vz.BootLoader, error) { return nil, plan.IntelHasNoMacOS() }

func newMacMachineID() ([]byte, error) { return nil, plan.IntelHasNoMacOS() }

func (*builder) macPlatform() error { return plan.IntelHasNoMacOS() }

func (*builder) macGraphics() error { return plan.IntelHasNoMacOS() }

func newMacKeyboard() (vz.KeyboardConfiguration, error) { return nil, plan.IntelHasNoMacOS() }

func newMacTrackpad() (vz.PointingDeviceConfiguration, error) { return nil, plan.IntelHasNoMacOS() }

func rosettaState() plan.Rosetta { return plan.RosettaUnsupported }

func newRosettaShare() (vz.DirectoryShare, error) { return nil, plan.IntelHasNoRosetta() }

func validateSave(*vz.VirtualMachineConfiguration) (bool, error) {
	return false, plan.IntelCannotSave()
}

func saveState(*vz.VirtualMachine, string) error { return plan.IntelCannotSave() }

func restoreState(*vz.VirtualMachine, string) error { return plan.IntelCannotSave() }
