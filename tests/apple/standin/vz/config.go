package vz

import (
	"os"

	"github.com/mirage/mirage/tests/apple/standin/framework"
)

type (
	BootLoader                  = *framework.Loader
	LinuxBootLoaderOption       func(BootLoader) error
	NewEFIVariableStoreOption   = storeOption
	VirtualMachineConfiguration struct{ framework.Config }
)

func VirtualMachineConfigurationMaximumAllowedCPUCount() uint     { return framework.MaxCPUs }
func VirtualMachineConfigurationMaximumAllowedMemorySize() uint64 { return framework.MaxMemory }
func IsNestedVirtualizationSupported() bool                       { return settings().Has(15) && settings().Nested }

func NewVirtualMachineConfiguration(
	loader BootLoader, cpus uint, memory uint64,
) (*VirtualMachineConfiguration, error) {
	return &VirtualMachineConfiguration{framework.Config{
		Loader: *loader, CPUs: cpus, Memory: memory,
		Platform: framework.Platform{ID: framework.NewIdentifier()},
		Devices:  map[string][]framework.Device{},
	}}, nil
}

func succeeded(err error) (bool, error) { return err == nil, err }

func (c *VirtualMachineConfiguration) Validate() (bool, error) { return succeeded(c.Config.Validate()) }

func (c *VirtualMachineConfiguration) ValidateSaveRestoreSupport() (bool, error) {
	if !settings().Has(14) {
		panic("validateSaveRestoreSupportWithError: needs macOS 14")
	}
	return succeeded(c.ValidateSaving())
}

func exists(path string) error {
	_, err := os.Stat(path)
	return err
}

func WithCommandLine(cmdline string) LinuxBootLoaderOption {
	return func(loader BootLoader) error {
		loader.Cmdline = cmdline
		return nil
	}
}

func WithInitrd(path string) LinuxBootLoaderOption {
	return func(loader BootLoader) error {
		loader.Initrd = path
		return exists(path)
	}
}

func NewLinuxBootLoader(kernel string, options ...LinuxBootLoaderOption) (BootLoader, error) {
	loader := &framework.Loader{Kind: "linux", Kernel: kernel}
	for _, option := range options {
		if err := option(loader); err != nil {
			return nil, err
		}
	}
	return loader, exists(kernel)
}

func NewMacOSBootLoader() (BootLoader, error) { return &framework.Loader{Kind: "macos"}, nil }

// store is an EFI variable store, or a Mac's auxiliary storage.
type (
	store       string
	storeOption struct{}
)

// openStore overwrites a file that exists when told to create it, as vz does.
func openStore(path string, create []storeOption) (store, error) {
	if len(create) > 0 {
		return store(path), os.WriteFile(path, nil, 0o600)
	}
	return store(path), exists(path)
}

func WithCreatingEFIVariableStore() storeOption          { return storeOption{} }
func WithCreatingMacAuxiliaryStorage(*model) storeOption { return storeOption{} }
func WithEFIVariableStore(s store) store                 { return s }

func NewEFIVariableStore(path string, options ...storeOption) (store, error) {
	return openStore(path, options)
}

func NewMacAuxiliaryStorage(path string, options ...storeOption) (store, error) {
	return openStore(path, options)
}

func NewEFIBootLoader(s store) (BootLoader, error) {
	return &framework.Loader{Kind: "efi", Store: string(s)}, since(13)
}

type (
	identifier struct{ data []byte }
	model      identifier
)

func (i *identifier) DataRepresentation() []byte { return i.data }
func (m *model) DataRepresentation() []byte      { return m.data }
func (m *model) Supported() bool                 { return framework.Supported(m.data) }

// withData panics on an empty slice, as vz does.
func withData(data []byte) *identifier {
	_ = data[0]
	return &identifier{data}
}

func NewGenericMachineIdentifier() (*identifier, error) {
	return withData(framework.NewIdentifier()), since(13)
}
func NewMacMachineIdentifier() (*identifier, error) { return withData(framework.NewIdentifier()), nil }
func NewGenericMachineIdentifierWithData(data []byte) (*identifier, error) {
	return withData(data), since(13)
}
func NewMacMachineIdentifierWithData(data []byte) (*identifier, error) { return withData(data), nil }
func NewMacHardwareModelWithData(data []byte) (*model, error)          { return (*model)(withData(data)), nil }

func WithGenericMachineIdentifier(id *identifier) *identifier { return id }
func WithMacMachineIdentifier(id *identifier) *identifier     { return id }
func WithMacHardwareModel(m *model) *model                    { return m }
func WithMacAuxiliaryStorage(s store) store                   { return s }

type platform framework.Platform

func NewGenericPlatformConfiguration(id *identifier) (*platform, error) {
	return &platform{ID: id.data}, nil
}

func NewMacPlatformConfiguration(m *model, id *identifier, s store) (*platform, error) {
	return &platform{ID: id.data, Model: m.data, Storage: string(s)}, nil
}

func (p *platform) SetNestedVirtualizationEnabled(enable bool) error {
	p.Nested = enable
	return since(15)
}

func (c *VirtualMachineConfiguration) SetPlatformVirtualMachineConfiguration(p *platform) {
	c.Platform = framework.Platform(*p)
}
