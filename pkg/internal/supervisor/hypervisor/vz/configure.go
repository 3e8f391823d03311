//go:build (darwin && cgo) || vzstub

package vz

import (
	"errors"
	"os"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// serialFiles are the guest's ends of its console.
type serialFiles struct{ input, output *os.File }

// builder turns a plan into the framework's configuration. Each of vz's setters
// replaces a whole list, so each kind of device has one method.
type builder struct {
	plan.Plan
	console serialFiles
	config  *vz.VirtualMachineConfiguration
}

func configure(planned plan.Plan, console serialFiles) (*vz.VirtualMachineConfiguration, error) {
	b := &builder{Plan: planned, console: console}
	loader, err := b.bootLoader()
	if err != nil {
		return nil, err
	}
	memory := uint64(b.Hardware.MemoryMB) << 20
	b.config, err = vz.NewVirtualMachineConfiguration(loader, uint(b.Hardware.CPUs), memory)
	if err != nil {
		return nil, err
	}
	steps := []func() error{
		b.platform,
		b.storage,
		b.network,
		b.serialPort,
		b.vsock,
		b.entropy,
		b.sharing,
		b.graphics,
		b.input,
		b.sound,
		b.clipboard,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	valid, err := b.config.Validate()
	if err != nil {
		return nil, err
	}
	if !valid {
		return nil, errors.New("Virtualization.framework refuses the VM's settings, and gives no reason")
	}
	return b.config, nil
}

func (b *builder) bootLoader() (vz.BootLoader, error) {
	switch b.Hardware.Boot {
	case vm.BootMacOS:
		return newMacBootLoader()
	case vm.BootEFI:
		var options []vz.NewEFIVariableStoreOption
		if b.CreateNVRAM {
			options = append(options, vz.WithCreatingEFIVariableStore())
		}
		store, err := vz.NewEFIVariableStore(b.NVRAM, options...)
		if err != nil {
			return nil, err
		}
		return vz.NewEFIBootLoader(vz.WithEFIVariableStore(store))
	default:
		options := []vz.LinuxBootLoaderOption{vz.WithCommandLine(b.Cmdline)}
		if b.Initrd != "" {
			options = append(options, vz.WithInitrd(b.Initrd))
		}
		return vz.NewLinuxBootLoader(b.Kernel, options...)
	}
}

func (b *builder) platform() error {
	if b.Hardware.Boot == vm.BootMacOS {
		return b.macPlatform()
	}
	return b.genericPlatform()
}

func (b *builder) genericPlatform() error {
	id, err := vz.NewGenericMachineIdentifierWithData(b.Identity.Machine)
	if err != nil {
		return err
	}
	platform, err := vz.NewGenericPlatformConfiguration(vz.WithGenericMachineIdentifier(id))
	if err != nil {
		return err
	}
	if b.Hardware.Extras.Nested {
		if err := platform.SetNestedVirtualizationEnabled(true); err != nil {
			return err
		}
	}
	b.config.SetPlatformVirtualMachineConfiguration(platform)
	return nil
}
