//go:build linux

package framework

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The limits of every pretended Mac.
const (
	MaxCPUs   = 8
	MaxMemory = 16 << 30
)

// Config is a VZVirtualMachineConfiguration.
type Config struct {
	Loader   Loader
	Platform Platform
	CPUs     uint
	Memory   uint64
	// Devices holds a list for each kind of device.
	Devices map[string][]Device
}

// Loader is a boot loader, whose Kind is linux, efi or macos.
type Loader struct{ Kind, Kernel, Initrd, Cmdline, Store string }

// Platform is generic unless it has a Model.
type Platform struct {
	ID, Model []byte
	Storage   string
	Nested    bool
}

// Device is any device.
type Device struct {
	// What is the part that a restore must find unchanged.
	What string
	// Path is a disk image or a shared folder, and Mode the way a disk is cached.
	Path, Mode string
	ReadOnly   bool
	MAC        string
	// Serial is a disk's identifier.
	Serial string
	// FD is a network card's socket or a console's output. As in vz, nothing
	// here keeps it open.
	FD            int
	Width, Height int64
}

// NewIdentifier returns what passes for a machine identifier.
func NewIdentifier() []byte { return []byte("bplist00" + rand.Text()) }

func (c Config) each(visit func(Device)) {
	for _, kind := range slices.Sorted(maps.Keys(c.Devices)) {
		for _, device := range c.Devices[kind] {
			visit(device)
		}
	}
}

func (c Config) has(what string) (found bool) {
	c.each(func(device Device) { found = found || strings.HasPrefix(device.What, what) })
	return found
}

func (c Config) isMac() bool { return c.Platform.Model != nil }

// String describes the machine in parts that "; " separates, without its identity.
func (c Config) String() string {
	platform := "generic"
	if c.isMac() {
		platform = "mac " + c.Platform.Storage
	}
	if c.Platform.Nested {
		platform += " nested"
	}
	parts := []string{
		words(c.Loader.Kind, c.Loader.Kernel, c.Loader.Initrd, c.Loader.Cmdline, c.Loader.Store),
		platform,
		fmt.Sprintf("%d CPUs, %d MiB", c.CPUs, c.Memory>>20),
	}
	c.each(func(device Device) {
		part := words(device.What, device.MAC, device.Path, device.Mode)
		if device.ReadOnly {
			part += " read-only"
		}
		parts = append(parts, part)
	})
	return strings.Join(parts, "; ")
}

func words(all ...string) string { return strings.Join(strings.Fields(strings.Join(all, " ")), " ") }

// shape is all that a restore must find unchanged. Paths may differ.
func (c Config) shape() string {
	shape := fmt.Sprintf("%s %x %x %d %d", c.Loader.Kind, c.Platform.ID, c.Platform.Model, c.CPUs, c.Memory)
	c.each(func(device Device) { shape += ", " + device.What + device.MAC })
	return shape
}

// Validate checks what validateWithError: does.
func (c Config) Validate() error {
	if err := checkHardware(); err != nil {
		return err
	}
	tags := map[string]bool{}
	for _, share := range c.Devices["sharing"] {
		tags[share.What] = true
	}
	badMemory := c.Memory < 4<<20 || c.Memory > MaxMemory || c.Memory%(1<<20) != 0
	for problem, found := range map[string]bool{
		"The CPU count is out of range.":                         c.CPUs < 1 || c.CPUs > MaxCPUs,
		"The memory size is out of range, or not whole MiB.":     badMemory,
		"The boot loader does not suit the platform.":            c.isMac() != (c.Loader.Kind == "macos"),
		"The machine identifier is not valid.":                   !bytes.HasPrefix(c.Platform.ID, []byte("bplist")),
		"The Mac platform has no auxiliary storage.":             c.isMac() && c.Platform.Storage == "",
		"A Mac device needs the Mac platform.":                   !c.isMac() && c.has("mac "),
		"The EFI boot loader has no variable store.":             c.Loader.Kind == "efi" && c.Loader.Store == "",
		"Only one socket device is supported.":                   len(c.Devices["socket"]) > 1,
		"Two directory sharing devices have one tag.":            len(tags) < len(c.Devices["sharing"]),
		"The process lacks entitlement com.apple.vm.networking.": c.has("bridged"),
	} {
		if found {
			return Fail(2, "Invalid virtual machine configuration. "+problem)
		}
	}
	return nil
}

// ValidateSaving checks what validateSaveRestoreSupportWithError: does. Apple
// publishes no list; sound is one device that others have had to leave out.
func (c Config) ValidateSaving() error {
	if c.has("sound") {
		return Fail(10, "A sound device does not support saving and restoring.")
	}
	return nil
}
