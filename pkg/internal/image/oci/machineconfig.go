package oci

import (
	"bytes"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The media types of a machine. docs/images.md describes the format.
const (
	machineConfigType types.MediaType = "application/vnd.mirage.machine.config.v1+json"
	diskChunkType     types.MediaType = "application/vnd.mirage.machine.disk.v1+zstd"
	nvramChunkType    types.MediaType = "application/vnd.mirage.machine.nvram.v1+zstd"

	machineFormat = 1

	maxDiskSize     = 8 << 40
	maxNVRAMSize    = 256 << 20
	maxIdentitySize = 64 << 10 // of a Mac's hardware model, and of its machine identifier
	maxCPUs         = 1024
	maxMemoryMB     = 4 << 20
	maxServices     = 64
	maxChunks       = maxDiskSize/chunkSpan + 1
)

// machineConfig is all of a VM that travels besides its disks. It has no place
// for a path, a mount, a secret, a network rule or a device of the host, so a
// stranger's machine can bring none.
type machineConfig struct {
	Format   int        `json:"format"`
	OS       api.OS     `json:"os"`
	Arch     api.Arch   `json:"architecture"`
	Boot     vm.Boot    `json:"boot"`
	CPUs     int        `json:"cpus"`
	MemoryMB int        `json:"memory_mb"`
	DiskMB   int        `json:"disk_mb"`
	Display  string     `json:"display,omitempty"`
	Agent    bool       `json:"agent"`
	Init     string     `json:"init,omitempty"`
	Process  vm.Process `json:"process,omitzero"`
	// Container, Labels and Services concern only what runs in the guest.
	Container vm.Container      `json:"container,omitzero"`
	Labels    map[string]string `json:"labels,omitempty"`
	Services  []vm.Service      `json:"services,omitempty"`
	// AgentPending is set for a system of Tart's or Lume's that Mirage has never started.
	AgentPending bool `json:"agent_pending,omitempty"`
	// MinCPUs and MinMemoryMB are the least that a macOS system boots with, if that is known.
	MinCPUs     int `json:"min_cpus,omitempty"`
	MinMemoryMB int `json:"min_memory_mb,omitempty"`
	// Model is a Mac's hardware model, without which its system does not boot.
	Model []byte `json:"model,omitempty"`
	// Machine is a Mac's machine identifier, without which its system shows Setup Assistant.
	Machine []byte `json:"machine_id,omitempty"`
	// DiskSize is less than DiskMB for a disk that grows at its next start.
	DiskSize  int64 `json:"disk_size"`
	NVRAMSize int64 `json:"nvram_size,omitempty"`
}

func machineConfigOf(bundle vm.Bundle) machineConfig {
	config := bundle.Config
	identity := bundle.Identity.OfDisk()
	return machineConfig{
		Format:       machineFormat,
		OS:           config.OS,
		Arch:         config.Arch,
		Boot:         config.Boot,
		CPUs:         config.CPUs,
		MemoryMB:     config.MemoryMB,
		DiskMB:       config.DiskMB,
		Display:      config.Display.String(),
		Agent:        config.Agent,
		Init:         config.Init,
		Process:      config.Process,
		Container:    config.Container,
		Labels:       config.Labels,
		Services:     config.Services,
		AgentPending: config.AgentPending,
		MinCPUs:      config.Mac.MinCPUs,
		MinMemoryMB:  config.Mac.MinMemoryMB,
		Model:        identity.Model,
		Machine:      identity.Machine,
	}
}

// bundle checks every field and returns them as a bundle without files.
func (m *machineConfig) bundle() (vm.Bundle, error) {
	if err := m.check(); err != nil {
		return vm.Bundle{}, err
	}
	display, _ := m.parseDisplay() // check has accepted it.
	diskSizeMB := int((m.DiskSize + 1<<20 - 1) >> 20)
	return vm.Bundle{
		Config: vm.Config{
			Hardware: vm.Hardware{
				OS:       m.OS,
				Arch:     m.Arch,
				Boot:     m.Boot,
				CPUs:     m.CPUs,
				MemoryMB: m.MemoryMB,
				DiskMB:   max(m.DiskMB, diskSizeMB),
				Display:  display,
			},
			Agent:        m.Agent,
			AgentPending: m.AgentPending,
			Init:         m.Init,
			Process:      m.Process,
			Container:    tidyContainer(m.Container),
			Labels:       m.Labels,
			Services:     m.Services,
			Mac:          vm.Mac{MinCPUs: m.MinCPUs, MinMemoryMB: m.MinMemoryMB},
		},
		Identity: vm.Identity{Model: m.Model, Machine: m.Machine},
	}, nil
}

// check names the first field that is not valid.
func (m *machineConfig) check() error {
	_, displayErr := m.parseDisplay()
	canGetAgent := !m.Agent && vm.SystemOf(m.OS).HasAgent()
	for _, field := range []struct {
		name  string
		valid bool
	}{
		{"format", m.Format >= 1},
		{"boot", m.canBoot()},
		{"cpus", m.CPUs >= 0 && m.CPUs <= maxCPUs},
		{"memory_mb", m.MemoryMB >= 0 && m.MemoryMB <= maxMemoryMB},
		{"agent_pending", !m.AgentPending || canGetAgent},
		{"min_cpus", m.MinCPUs >= 0 && m.MinCPUs <= maxCPUs},
		{"min_memory_mb", m.MinMemoryMB >= 0 && m.MinMemoryMB <= maxMemoryMB},
		{"disk_mb", m.DiskMB >= 0 && m.DiskMB <= maxDiskSize>>20},
		{"display", displayErr == nil},
		{"init", CheckInit(m.Init) == nil},
		{"process", encodedSize(m.Process) <= maxSettingsSize},
		{"container", encodedSize(m.Container) <= maxSettingsSize},
		{"labels", encodedSize(m.Labels) <= maxSettingsSize},
		{"services", m.hasValidServices()},
		{"model", len(m.Model) <= maxIdentitySize},
		{"machine_id", len(m.Machine) == 0 || (m.Boot == vm.BootMacOS && isIdentifier(m.Machine))},
		{"disk_size", m.DiskSize > 0 && m.DiskSize <= maxDiskSize && m.DiskSize%512 == 0},
		{"nvram_size", m.NVRAMSize >= 0 && m.NVRAMSize <= maxNVRAMSize},
	} {
		if !field.valid {
			return errDamaged("the machine's %s is not valid", field.name)
		}
	}
	return nil
}

// hasValidServices checks above all the names, since a service's log is filed under its name.
func (m *machineConfig) hasValidServices() bool {
	seen := map[string]bool{}
	for _, service := range m.Services {
		name := strings.ToLower(service.Name)
		hasCommand := service.Command != "" || service.Name == vm.ImageService
		if vm.CheckName(service.Name) != nil || seen[name] || !hasCommand || strings.Contains(service.Command, "\x00") {
			return false
		}
		seen[name] = true
	}
	return len(m.Services) <= maxServices && encodedSize(m.Services) <= maxSettingsSize
}

// canBoot reports whether the way of booting suits the system, and has all that it needs.
func (m *machineConfig) canBoot() bool {
	if m.Boot == vm.BootKernel {
		// Mirage supplies a Linux kernel, whose first process is the agent. There is no firmware.
		return m.OS == api.Linux && m.Agent && m.NVRAMSize == 0
	}
	system := vm.SystemOf(m.OS)
	if !vm.IsKnownOS(m.OS) || m.Boot != system.Boot {
		return false
	}
	if system.Arch != "" && m.Arch != system.Arch {
		return false
	}
	if m.Boot == vm.BootMacOS {
		return len(m.Model) > 0 && m.NVRAMSize > 0
	}
	return true
}

// parseDisplay returns the zero Display for a machine without a screen.
func (m *machineConfig) parseDisplay() (vm.Display, error) {
	if m.Display == "" {
		return vm.Display{}, nil
	}
	return vm.ParseDisplay(m.Display)
}

// isIdentifier reports whether data can be a machine identifier, which is a binary property list.
func isIdentifier(data []byte) bool {
	return len(data) <= maxIdentitySize && bytes.HasPrefix(data, []byte("bplist"))
}
