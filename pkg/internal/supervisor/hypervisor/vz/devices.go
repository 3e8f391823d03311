//go:build (darwin && cgo) || vzstub

package vz

import (
	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (b *builder) storage() error {
	var devices []vz.StorageDeviceConfiguration
	for _, drive := range b.Drives {
		device, err := newDrive(drive)
		if err != nil {
			return err
		}
		devices = append(devices, device)
	}
	b.config.SetStorageDevicesVirtualMachineConfiguration(devices)
	return nil
}

func newDrive(drive plan.Drive) (vz.StorageDeviceConfiguration, error) {
	caching := vz.DiskImageCachingModeAutomatic
	if drive.Cached {
		caching = vz.DiskImageCachingModeCached
	}
	flush := [...]vz.DiskImageSynchronizationMode{
		plan.FlushNever:    vz.DiskImageSynchronizationModeNone,
		plan.FlushToDrive:  vz.DiskImageSynchronizationModeFsync,
		plan.FlushToMedium: vz.DiskImageSynchronizationModeFull,
	}[drive.Flush]
	image, err := vz.NewDiskImageStorageDeviceAttachmentWithCacheAndSync(
		drive.Path, drive.ReadOnly, caching, flush)
	if err != nil {
		return nil, err
	}
	if drive.USB {
		return vz.NewUSBMassStorageDeviceConfiguration(image)
	}
	device, err := vz.NewVirtioBlockDeviceConfiguration(image)
	if err != nil {
		return nil, err
	}
	if drive.Serial == "" {
		return device, nil
	}
	return device, device.SetBlockDeviceIdentifier(drive.Serial)
}

func (b *builder) network() error {
	if b.MAC == nil {
		return nil
	}
	attachment, err := b.networkAttachment()
	if err != nil {
		return err
	}
	card, err := vz.NewVirtioNetworkDeviceConfiguration(attachment)
	if err != nil {
		return err
	}
	address, err := vz.NewMACAddress(b.MAC)
	if err != nil {
		return err
	}
	card.SetMACAddress(address)
	cards := []*vz.VirtioNetworkDeviceConfiguration{card}
	b.config.SetNetworkDevicesVirtualMachineConfiguration(cards)
	return nil
}

func (b *builder) networkAttachment() (vz.NetworkDeviceAttachment, error) {
	if b.Bridge == "" {
		return vz.NewFileHandleNetworkDeviceAttachment(b.Frames)
	}
	for _, candidate := range vz.NetworkInterfaces() {
		if candidate.Identifier() == b.Bridge {
			return vz.NewBridgedNetworkDeviceAttachment(candidate)
		}
	}
	return nil, errdefs.New(api.CodeNotFound, "this Mac cannot bridge to %q", b.Bridge).
		WithHint("`networksetup -listallhardwareports` lists its interfaces.")
}

func (b *builder) serialPort() error {
	files, err := vz.NewFileHandleSerialPortAttachment(b.console.input, b.console.output)
	if err != nil {
		return err
	}
	port, err := vz.NewVirtioConsoleDeviceSerialPortConfiguration(files)
	if err != nil {
		return err
	}
	ports := []*vz.VirtioConsoleDeviceSerialPortConfiguration{port}
	b.config.SetSerialPortsVirtualMachineConfiguration(ports)
	return nil
}

func (b *builder) vsock() error {
	device, err := vz.NewVirtioSocketDeviceConfiguration()
	if err != nil {
		return err
	}
	b.config.SetSocketDevicesVirtualMachineConfiguration([]vz.SocketDeviceConfiguration{device})
	return nil
}

func (b *builder) entropy() error {
	if !b.Entropy {
		return nil
	}
	device, err := vz.NewVirtioEntropyDeviceConfiguration()
	if err != nil {
		return err
	}
	devices := []*vz.VirtioEntropyDeviceConfiguration{device}
	b.config.SetEntropyDevicesVirtualMachineConfiguration(devices)
	return nil
}

func (b *builder) sharing() error {
	var devices []vz.DirectorySharingDeviceConfiguration
	add := func(tag string, share vz.DirectoryShare) error {
		device, err := vz.NewVirtioFileSystemDeviceConfiguration(tag)
		if err != nil {
			return err
		}
		device.SetDirectoryShare(share)
		devices = append(devices, device)
		return nil
	}
	for _, folder := range b.Folders {
		directory, err := vz.NewSharedDirectory(folder.Path, folder.ReadOnly)
		if err != nil {
			return err
		}
		share, err := vz.NewSingleDirectoryShare(directory)
		if err != nil {
			return err
		}
		if err := add(folder.Tag, share); err != nil {
			return err
		}
	}
	if b.Hardware.Extras.Rosetta {
		share, err := newRosettaShare()
		if err != nil {
			return err
		}
		if err := add(hypervisor.RosettaTag, share); err != nil {
			return err
		}
	}
	b.config.SetDirectorySharingDevicesVirtualMachineConfiguration(devices)
	return nil
}

func (b *builder) graphics() error {
	if b.Hardware.Boot == vm.BootMacOS {
		return b.macGraphics()
	}
	return b.virtioGraphics()
}

func (b *builder) virtioGraphics() error {
	if b.Screen == (vm.Display{}) {
		return nil
	}
	width, height := int64(b.Screen.Width), int64(b.Screen.Height)
	scanout, err := vz.NewVirtioGraphicsScanoutConfiguration(width, height)
	if err != nil {
		return err
	}
	card, err := vz.NewVirtioGraphicsDeviceConfiguration()
	if err != nil {
		return err
	}
	card.SetScanouts(scanout)
	b.config.SetGraphicsDevicesVirtualMachineConfiguration([]vz.GraphicsDeviceConfiguration{card})
	return nil
}

func (b *builder) input() error {
	if len(b.Inputs) == 0 {
		return nil
	}
	var (
		keyboards []vz.KeyboardConfiguration
		pointers  []vz.PointingDeviceConfiguration
	)
	for _, kind := range b.Inputs {
		keyboard, err := newKeyboard(kind)
		if err != nil {
			return err
		}
		pointer, err := newPointer(kind)
		if err != nil {
			return err
		}
		keyboards = append(keyboards, keyboard)
		pointers = append(pointers, pointer)
	}
	b.config.SetKeyboardsVirtualMachineConfiguration(keyboards)
	b.config.SetPointingDevicesVirtualMachineConfiguration(pointers)
	return nil
}

func newKeyboard(kind plan.Input) (vz.KeyboardConfiguration, error) {
	if kind == plan.MacInput {
		return newMacKeyboard()
	}
	return vz.NewUSBKeyboardConfiguration()
}

func newPointer(kind plan.Input) (vz.PointingDeviceConfiguration, error) {
	if kind == plan.MacInput {
		return newMacTrackpad()
	}
	return vz.NewUSBScreenCoordinatePointingDeviceConfiguration()
}

func (b *builder) sound() error {
	var streams []vz.VirtioSoundDeviceStreamConfiguration
	if b.Hardware.Extras.Audio {
		speaker, err := vz.NewVirtioSoundDeviceHostOutputStreamConfiguration()
		if err != nil {
			return err
		}
		streams = append(streams, speaker)
	}
	if b.Hardware.Extras.Microphone {
		microphone, err := vz.NewVirtioSoundDeviceHostInputStreamConfiguration()
		if err != nil {
			return err
		}
		streams = append(streams, microphone)
	}
	if len(streams) == 0 {
		return nil
	}
	card, err := vz.NewVirtioSoundDeviceConfiguration()
	if err != nil {
		return err
	}
	card.SetStreams(streams...)
	b.config.SetAudioDevicesVirtualMachineConfiguration([]vz.AudioDeviceConfiguration{card})
	return nil
}

func (b *builder) clipboard() error {
	if !b.Hardware.Extras.Clipboard {
		return nil
	}
	name, err := vz.SpiceAgentPortAttachmentName()
	if err != nil {
		return err
	}
	spice, err := vz.NewSpiceAgentPortAttachment()
	if err != nil {
		return err
	}
	port, err := vz.NewVirtioConsolePortConfiguration(
		vz.WithVirtioConsolePortConfigurationName(name),
		vz.WithVirtioConsolePortConfigurationAttachment(spice),
	)
	if err != nil {
		return err
	}
	device, err := vz.NewVirtioConsoleDeviceConfiguration()
	if err != nil {
		return err
	}
	device.SetVirtioConsolePortConfiguration(0, port)
	b.config.SetConsoleDevicesVirtualMachineConfiguration([]vz.ConsoleDeviceConfiguration{device})
	return nil
}
