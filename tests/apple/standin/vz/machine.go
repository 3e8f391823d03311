// Package vz puts the part of the API of github.com/Code-Hex/vz that Mirage uses
// on top of package framework. `make check-darwin` holds the driver to the real API.
package vz

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego/objc"

	"github.com/mirage/mirage/tests/apple/standin/framework"
)

type (
	NSError             = framework.Error
	VirtualMachineState = framework.State
)

const (
	VirtualMachineStateStopped = framework.Stopped
	VirtualMachineStateRunning = framework.Running
	VirtualMachineStatePaused  = framework.Paused
	VirtualMachineStateError   = framework.Failed
	VirtualMachineStatePausing = framework.Pausing
	VirtualMachineStateSaving  = framework.Saving
)

var (
	ErrUnsupportedOSVersion = errors.New("unsupported macOS version")
	ErrBuildTargetOSVersion = errors.New("unsupported build target macOS version")
)

func settings() framework.Settings { return framework.Current().Settings() }

func since(major int) error {
	if !settings().Has(major) {
		return ErrUnsupportedOSVersion
	}
	return nil
}

// VirtualMachine has the private fields that the driver reads in the real one.
type VirtualMachine struct {
	*framework.Machine
	pointer       *struct{ _ptr unsafe.Pointer }
	dispatchQueue unsafe.Pointer
	config        *VirtualMachineConfiguration
}

func NewVirtualMachine(config *VirtualMachineConfiguration) (*VirtualMachine, error) {
	machine := framework.NewMachine(config.Config)
	queue := unsafe.Pointer(new(int))
	objc.AddMachine(objc.ID(unsafe.Pointer(machine)), uintptr(queue), machine)
	return &VirtualMachine{
		Machine:       machine,
		pointer:       &struct{ _ptr unsafe.Pointer }{unsafe.Pointer(machine)},
		dispatchQueue: queue,
		config:        config,
	}, nil
}

func (v *VirtualMachine) StateChangedNotify() <-chan VirtualMachineState { return v.Changes }

func (v *VirtualMachine) CanStop() bool {
	state := v.State()
	return state == framework.Running || state == framework.Paused
}

func (v *VirtualMachine) RequestStop() (bool, error) { return succeeded(v.Machine.RequestStop()) }

func (v *VirtualMachine) SaveMachineStateToPath(path string) error {
	if _, err := v.config.ValidateSaveRestoreSupport(); err != nil {
		return err
	}
	return v.Save(path)
}

func (v *VirtualMachine) RestoreMachineStateFromURL(path string) error {
	if _, err := v.config.ValidateSaveRestoreSupport(); err != nil {
		return err
	}
	return v.Restore(path)
}

type windowTitle string

func WithWindowTitle(title string) windowTitle { return windowTitle(title) }

func (v *VirtualMachine) StartGraphicApplication(width, height float64, title windowTitle) error {
	v.ShowWindow(string(title), width, height)
	return nil
}

type VirtioSocketDevice struct{ machine *framework.Machine }

func (v *VirtualMachine) SocketDevices() (devices []*VirtioSocketDevice) {
	for range v.config.Devices["socket"] {
		devices = append(devices, &VirtioSocketDevice{v.Machine})
	}
	return devices
}

// VirtioSocketConnection, like the real one, has no CloseWrite.
type VirtioSocketConnection struct{ net.Conn }

func (d *VirtioSocketDevice) Connect(port uint32) (*VirtioSocketConnection, error) {
	conn, err := d.machine.Connect(port)
	if err != nil {
		return nil, err
	}
	return &VirtioSocketConnection{conn}, nil
}

func GetLatestSupportedMacOSRestoreImageURL() (string, error) {
	if settings().NoInstallService {
		return "", framework.CatalogServiceFailure()
	}
	if url := settings().LatestImage; url != "" {
		return url, nil
	}
	return "", framework.Fail(10001, "The restore image catalog failed to load.")
}

// MacOSRestoreImage also stands in for the types of its requirements and its version, so the
// methods that return those return the image itself.
type MacOSRestoreImage struct{ framework.Image }

func LoadMacOSRestoreImageFromPath(path string) (*MacOSRestoreImage, error) {
	if settings().NoInstallService {
		return nil, framework.ImageServiceFailure()
	}
	image, err := framework.LoadImage(path)
	return &MacOSRestoreImage{image}, err
}

func (i *MacOSRestoreImage) OperatingSystemVersion() *MacOSRestoreImage               { return i }
func (i *MacOSRestoreImage) String() string                                           { return i.Release }
func (i *MacOSRestoreImage) MostFeaturefulSupportedConfiguration() *MacOSRestoreImage { return i }
func (i *MacOSRestoreImage) HardwareModel() *model                                    { return &model{i.Model()} }
func (i *MacOSRestoreImage) MinimumSupportedCPUCount() uint64                         { return framework.ImageCPUs }
func (i *MacOSRestoreImage) MinimumSupportedMemorySize() uint64                       { return framework.ImageMemory }

func CreateDiskImage(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(size), file.Close())
}

type installer struct {
	machine *VirtualMachine
	image   string
	percent atomic.Int32
}

func NewMacOSInstaller(machine *VirtualMachine, image string) (*installer, error) {
	return &installer{machine: machine, image: image}, nil
}

func (i *installer) Install(ctx context.Context) error {
	return i.machine.Install(ctx, i.image, func(fraction float64) { i.percent.Store(int32(100 * fraction)) })
}

func (i *installer) FractionCompleted() float64 { return float64(i.percent.Load()) / 100 }
