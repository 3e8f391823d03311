//go:build (darwin && arm64 && cgo) || (vzstub && !(darwin && amd64))

package vz

// This file has the calls that vz offers only on Apple Silicon. intel.go has the
// same functions for an Intel Mac.

import (
	"bytes"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
)

var _ hypervisor.Installer = driver{}

func newMacBootLoader() (vz.BootLoader, error) {
	return vz.NewMacOSBootLoader()
}

func newMacMachineID() ([]byte, error) {
	id, err := vz.NewMacMachineIdentifier()
	if err != nil {
		return nil, explain(err)
	}
	return bytes.Clone(id.DataRepresentation()), nil
}

func (b *builder) macPlatform() error {
	model, err := vz.NewMacHardwareModelWithData(b.Identity.Model)
	if err != nil {
		return err
	}
	if !model.Supported() {
		return plan.HostOlderThanImage()
	}
	id, err := vz.NewMacMachineIdentifierWithData(b.Identity.Machine)
	if err != nil {
		return err
	}
	storage, err := vz.NewMacAuxiliaryStorage(b.NVRAM)
	if err != nil {
		return err
	}
	platform, err := vz.NewMacPlatformConfiguration(
		vz.WithMacHardwareModel(model),
		vz.WithMacMachineIdentifier(id),
		vz.WithMacAuxiliaryStorage(storage),
	)
	if err != nil {
		return err
	}
	b.config.SetPlatformVirtualMachineConfiguration(platform)
	return nil
}

func (b *builder) macGraphics() error {
	width, height := int64(b.Screen.Width), int64(b.Screen.Height)
	display, err := vz.NewMacGraphicsDisplayConfiguration(width, height, plan.PixelsPerInch)
	if err != nil {
		return err
	}
	card, err := vz.NewMacGraphicsDeviceConfiguration()
	if err != nil {
		return err
	}
	card.SetDisplays(display)
	b.config.SetGraphicsDevicesVirtualMachineConfiguration([]vz.GraphicsDeviceConfiguration{card})
	return nil
}

func newMacKeyboard() (vz.KeyboardConfiguration, error) {
	return vz.NewMacKeyboardConfiguration()
}

func newMacTrackpad() (vz.PointingDeviceConfiguration, error) {
	return vz.NewMacTrackpadConfiguration()
}

func rosettaState() plan.Rosetta {
	switch vz.LinuxRosettaDirectoryShareAvailability() {
	case vz.LinuxRosettaAvailabilityInstalled:
		return plan.RosettaInstalled
	case vz.LinuxRosettaAvailabilityNotInstalled:
		return plan.RosettaMissing
	default:
		return plan.RosettaUnsupported
	}
}

func newRosettaShare() (vz.DirectoryShare, error) {
	return vz.NewLinuxRosettaDirectoryShare()
}

func validateSave(config *vz.VirtualMachineConfiguration) (bool, error) {
	return config.ValidateSaveRestoreSupport()
}

func saveState(machine *vz.VirtualMachine, path string) error {
	return machine.SaveMachineStateToPath(path)
}

func restoreState(machine *vz.VirtualMachine, path string) error {
	return machine.RestoreMachineStateFromURL(path)
}
