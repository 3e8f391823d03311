package vz

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/mirage/mirage/tests/apple/standin/framework"
)

// device is every device, attachment and part of one. Telling them apart is the
// job of the real API's types.
type device framework.Device

type (
	VirtioNetworkDeviceConfiguration           = device
	VirtioConsoleDeviceSerialPortConfiguration = device
	VirtioEntropyDeviceConfiguration           = device
	StorageDeviceConfiguration                 = *device
	NetworkDeviceAttachment                    = *device
	SocketDeviceConfiguration                  = *device
	DirectorySharingDeviceConfiguration        = *device
	DirectoryShare                             = *device
	GraphicsDeviceConfiguration                = *device
	KeyboardConfiguration                      = *device
	PointingDeviceConfiguration                = *device
	AudioDeviceConfiguration                   = *device
	VirtioSoundDeviceStreamConfiguration       = *device
	ConsoleDeviceConfiguration                 = *device

	config = VirtualMachineConfiguration
)

// set replaces a whole list, with copies.
func (c *config) set(kind string, devices []*device) {
	c.Devices[kind] = nil
	for _, d := range devices {
		c.Devices[kind] = append(c.Devices[kind], framework.Device(*d))
	}
}

func (c *config) SetStorageDevicesVirtualMachineConfiguration(d []*device) { c.set("storage", d) }
func (c *config) SetNetworkDevicesVirtualMachineConfiguration(d []*device) { c.set("network", d) }
func (c *config) SetSerialPortsVirtualMachineConfiguration(d []*device)    { c.set("serial", d) }
func (c *config) SetSocketDevicesVirtualMachineConfiguration(d []*device)  { c.set("socket", d) }
func (c *config) SetEntropyDevicesVirtualMachineConfiguration(d []*device) { c.set("entropy", d) }
func (c *config) SetDirectorySharingDevicesVirtualMachineConfiguration(d []*device) {
	c.set("sharing", d)
}
func (c *config) SetGraphicsDevicesVirtualMachineConfiguration(d []*device) { c.set("graphics", d) }
func (c *config) SetKeyboardsVirtualMachineConfiguration(d []*device)       { c.set("keyboard", d) }
func (c *config) SetPointingDevicesVirtualMachineConfiguration(d []*device) { c.set("pointer", d) }
func (c *config) SetAudioDevicesVirtualMachineConfiguration(d []*device)    { c.set("audio", d) }
func (c *config) SetConsoleDevicesVirtualMachineConfiguration(d []*device)  { c.set("console", d) }

func plain(what string, major int) (*device, error) { return &device{What: what}, since(major) }

func NewVirtioSocketDeviceConfiguration() (*device, error)   { return plain("vsock", 11) }
func NewVirtioEntropyDeviceConfiguration() (*device, error)  { return plain("entropy", 11) }
func NewUSBKeyboardConfiguration() (*device, error)          { return plain("usb keyboard", 12) }
func NewMacKeyboardConfiguration() (*device, error)          { return plain("mac keyboard", 14) }
func NewMacTrackpadConfiguration() (*device, error)          { return plain("mac trackpad", 13) }
func NewMacGraphicsDeviceConfiguration() (*device, error)    { return plain("mac graphics", 12) }
func NewVirtioGraphicsDeviceConfiguration() (*device, error) { return plain("virtio graphics", 13) }
func NewVirtioSoundDeviceConfiguration() (*device, error)    { return plain("sound", 12) }
func NewVirtioConsoleDeviceConfiguration() (*device, error)  { return plain("ports", 13) }
func NewSpiceAgentPortAttachment() (*device, error)          { return plain("clipboard", 13) }

func NewUSBScreenCoordinatePointingDeviceConfiguration() (*device, error) {
	return plain("usb pointer", 12)
}

func NewVirtioSoundDeviceHostOutputStreamConfiguration() (*device, error) {
	return plain("speaker", 12)
}

func NewVirtioSoundDeviceHostInputStreamConfiguration() (*device, error) {
	return plain("microphone", 12)
}

// hold adds parts to a device's description. The device takes the size of the last one.
func (d *device) hold(parts ...*device) {
	for _, part := range parts {
		d.What += " " + part.What
		d.Width, d.Height = part.Width, part.Height
	}
}

func (d *device) SetStreams(streams ...*device)                         { d.hold(streams...) }
func (d *device) SetDisplays(displays ...*device)                       { d.hold(displays...) }
func (d *device) SetScanouts(scanouts ...*device)                       { d.hold(scanouts...) }
func (d *device) SetVirtioConsolePortConfiguration(_ int, port *device) { d.hold(port) }

func NewMacGraphicsDisplayConfiguration(width, height, ppi int64) (*device, error) {
	return &device{What: fmt.Sprintf("%dx%d at %d ppi", width, height, ppi), Width: width, Height: height}, nil
}

func NewVirtioGraphicsScanoutConfiguration(width, height int64) (*device, error) {
	return &device{What: fmt.Sprintf("%dx%d", width, height), Width: width, Height: height}, nil
}

func SpiceAgentPortAttachmentName() (string, error)                  { return "com.redhat.spice.0", nil }
func WithVirtioConsolePortConfigurationName(name string) string      { return name }
func WithVirtioConsolePortConfigurationAttachment(d *device) *device { return d }

func NewVirtioConsolePortConfiguration(name string, attachment *device) (*device, error) {
	return plain(name+" "+attachment.What, 13)
}

type (
	DiskImageCachingMode         string
	DiskImageSynchronizationMode string
)

const (
	DiskImageCachingModeAutomatic     DiskImageCachingMode         = "automatic"
	DiskImageCachingModeCached        DiskImageCachingMode         = "cached"
	DiskImageSynchronizationModeNone  DiskImageSynchronizationMode = "none"
	DiskImageSynchronizationModeFsync DiskImageSynchronizationMode = "fsync"
	DiskImageSynchronizationModeFull  DiskImageSynchronizationMode = "full"
)

func NewDiskImageStorageDeviceAttachmentWithCacheAndSync(
	path string, readOnly bool, caching DiskImageCachingMode, sync DiskImageSynchronizationMode,
) (*device, error) {
	info, err := os.Stat(path)
	if err == nil && info.Size()%512 != 0 {
		err = framework.Fail(5, "Invalid disk image. The disk image format is not recognized.")
	}
	return &device{Path: path, ReadOnly: readOnly, Mode: string(caching) + "+" + string(sync)}, err
}

func NewVirtioBlockDeviceConfiguration(image *device) (*device, error) {
	image.What = "virtio disk"
	return image, nil
}

func (d *device) SetBlockDeviceIdentifier(identifier string) error {
	const maxLength = 20
	if len(identifier) > maxLength {
		return framework.Fail(2, "The block device identifier is too long.")
	}
	d.Serial = identifier
	return nil
}

func NewUSBMassStorageDeviceConfiguration(image *device) (*device, error) {
	image.What = "usb disk"
	return image, since(13)
}

func NewFileHandleSerialPortAttachment(_, output *os.File) (*device, error) {
	return &device{What: "console", FD: int(output.Fd())}, nil
}

func NewVirtioConsoleDeviceSerialPortConfiguration(d *device) (*device, error) { return d, nil }

func NewFileHandleNetworkDeviceAttachment(file *os.File) (*device, error) {
	fd := int(file.Fd())
	kind, err := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_TYPE)
	if err != nil || kind != syscall.SOCK_DGRAM {
		return nil, errors.New("the file must be a datagram socket")
	}
	return &device{What: "socket card", FD: fd}, nil
}

type bridge string

func (b bridge) Identifier() string { return string(b) }
func NetworkInterfaces() []bridge   { return []bridge{"en0"} }

func NewBridgedNetworkDeviceAttachment(b bridge) (*device, error) {
	return plain("bridged card "+string(b), 11)
}

func NewVirtioNetworkDeviceConfiguration(d *device) (*device, error) { return d, nil }
func NewMACAddress(address net.HardwareAddr) (string, error)         { return address.String(), nil }
func (d *device) SetMACAddress(address string)                       { d.MAC = address }

func NewSharedDirectory(path string, readOnly bool) (*device, error) {
	return &device{Path: path, ReadOnly: readOnly}, exists(path)
}

func NewSingleDirectoryShare(d *device) (*device, error) { return d, nil }
func NewLinuxRosettaDirectoryShare() (*device, error)    { return &device{Path: "(Rosetta)"}, nil }
func NewVirtioFileSystemDeviceConfiguration(tag string) (*device, error) {
	return plain("virtiofs "+tag, 12)
}
func (d *device) SetDirectoryShare(share *device) { d.Path, d.ReadOnly = share.Path, share.ReadOnly }

const (
	LinuxRosettaAvailabilityNotSupported = iota
	LinuxRosettaAvailabilityNotInstalled
	LinuxRosettaAvailabilityInstalled
)

func LinuxRosettaDirectoryShareAvailability() int {
	if settings().RosettaInstalled {
		return LinuxRosettaAvailabilityInstalled
	}
	return LinuxRosettaAvailabilityNotInstalled
}
