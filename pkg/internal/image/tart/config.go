// Package tart reads the VMs of Tart and Lume, two other managers of VMs on a
// Mac. Both keep a VM as a folder with config.json, disk.img and nvram.bin. Tart
// also publishes those three as an OCI image, which package oci pulls.
package tart

import (
	"cmp"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The limits of a VM.
const (
	MaxConfigSize = 1 << 20
	MaxDiskSize   = 8 << 40
	MaxNVRAMSize  = 256 << 20

	maxCPUs   = 1024
	maxMemory = 4 << 40
)

const (
	newestVersion = 1
	sectorSize    = 512
)

// config is config.json in Tart's dialect or Lume's. What is not here is ignored,
// so a stranger's VM can bring no path, network or device of the host.
type config struct {
	Version    int      `json:"version"`
	OS         string   `json:"os"`
	Arch       api.Arch `json:"arch"`
	DiskFormat string   `json:"diskFormat"`
	Display    display  `json:"display"`

	CPUs      int   `json:"cpuCount"`
	MinCPUs   int   `json:"cpuCountMin"`
	Memory    int64 `json:"memorySize"`
	MinMemory int64 `json:"memorySizeMin"`

	HardwareModel []byte `json:"hardwareModel"`
	// ECID is Tart's name for what Lume calls MachineIdentifier.
	ECID              []byte `json:"ecid"`
	MachineIdentifier []byte `json:"machineIdentifier"`
}

// display is a size such as 1024x768. Lume writes just that, and Tart an object.
type display string

func (d *display) UnmarshalJSON(data []byte) error {
	if strings.HasPrefix(string(data), `"`) {
		return json.Unmarshal(data, (*string)(d))
	}
	var size vm.Display
	if err := json.Unmarshal(data, &size); err != nil {
		return err
	}
	*d = display(size.String())
	return nil
}

// Describe returns the VM that a config.json describes, as a bundle without files.
func Describe(configJSON []byte, diskSize int64) (vm.Bundle, error) {
	var c config
	if err := json.Unmarshal(configJSON, &c); err != nil {
		return vm.Bundle{}, errInvalid("it is malformed: %.200q", err)
	}
	if err := c.check(); err != nil {
		return vm.Bundle{}, err
	}
	if err := checkDiskSize(diskSize); err != nil {
		return vm.Bundle{}, err
	}
	// A screen that Mirage would not make is no reason to refuse the VM.
	screen, err := vm.ParseDisplay(string(c.Display))
	if err != nil {
		screen = vm.Display{Width: 1024, Height: 768}
	}
	bundle := vm.Bundle{Config: vm.Config{
		Hardware: vm.Hardware{
			OS:       api.Linux,
			Arch:     cmp.Or(c.Arch, api.ARM64),
			CPUs:     c.CPUs,
			MemoryMB: wholeMiB(c.Memory),
			DiskMB:   wholeMiB(diskSize),
			Display:  screen,
		},
		AgentPending: true,
	}}
	if c.isMac() {
		bundle.Config.OS = api.MacOS
		bundle.Config.Mac = vm.Mac{MinCPUs: c.MinCPUs, MinMemoryMB: wholeMiB(c.MinMemory)}
		bundle.Identity = vm.Identity{Model: c.HardwareModel, Machine: c.identifier()}
	}
	bundle.Config.Boot = bundle.Config.System().Boot
	return bundle, nil
}

// isMac counts a config.json that names no system as macOS.
func (c config) isMac() bool {
	return c.OS == "" || strings.EqualFold(c.OS, "darwin") || strings.EqualFold(c.OS, "macos")
}

func (c config) identifier() []byte {
	if len(c.ECID) > 0 {
		return c.ECID
	}
	return c.MachineIdentifier
}

func (c config) check() error {
	switch {
	case c.Version > newestVersion:
		return errdefs.New(api.CodeUnsupported,
			"its config.json has version %d, and Mirage reads up to %d", c.Version, newestVersion).
			WithHint("Upgrade Mirage.")
	case c.DiskFormat != "" && c.DiskFormat != "raw":
		return errDiskFormat(c.DiskFormat)
	case !c.isMac() && !strings.EqualFold(c.OS, "linux"):
		return errdefs.New(api.CodeUnsupported, "it is for the system %.40q", c.OS).
			WithHint("Mirage reads the macOS and Linux VMs of Tart and Lume.")
	case c.Arch != "" && c.Arch != api.ARM64 && c.Arch != api.AMD64:
		return errInvalid("%.40q is not an architecture", c.Arch)
	case min(c.CPUs, c.MinCPUs) < 0 || max(c.CPUs, c.MinCPUs) > maxCPUs:
		return errInvalid("the number of CPUs is not from 0 to %d", maxCPUs)
	case min(c.Memory, c.MinMemory) < 0 || max(c.Memory, c.MinMemory) > maxMemory:
		return errInvalid("the memory is not from 0 to %s", vm.FormatBytes(maxMemory))
	case c.isMac() && len(c.HardwareModel) == 0:
		return errInvalid("macOS needs a hardwareModel")
	}
	return nil
}

func checkDiskSize(size int64) error {
	if size > MaxDiskSize {
		return errdefs.New(api.CodeLimitExceeded,
			"its disk has %s, and may have %s", vm.FormatBytes(size), vm.FormatBytes(MaxDiskSize))
	}
	if size <= 0 || size%sectorSize != 0 {
		return errdefs.New(api.CodeCorrupt,
			"its disk has %d bytes, which is not a whole number of sectors", size).
			WithHint("The disk may be cut short. Get the VM anew from its source.")
	}
	return nil
}

// KeepsNVRAM reports whether a VM's nvram.bin is of use on this host. A Linux VM's
// has the EFI variables in a form that only Apple's firmware reads.
func KeepsNVRAM(bundle vm.Bundle) bool {
	return bundle.Config.System().Boot == vm.BootMacOS || runtime.GOOS == "darwin"
}

func wholeMiB(size int64) int {
	const mib = 1 << 20
	return int((size + mib - 1) / mib)
}

func errInvalid(format string, args ...any) error {
	return errdefs.New(api.CodeCorrupt,
		"its config.json is not that of a Tart or Lume VM: %s", fmt.Sprintf(format, args...)).
		WithHint("Get the VM anew from its source.")
}

func errDiskFormat(format string) error {
	return errdefs.New(api.CodeUnsupported,
		"its disk has the format %.40q, and Mirage reads only raw disks", format).
		WithHint("Use an image with a raw disk, which is what Tart makes by default.")
}
