package vm

import "github.com/mirage/mirage/pkg/api"

// System says what one family of guests has and needs. Code asks for the fact that it
// depends on, and never which family it has, so a new family is one more row in systems.
type System struct {
	// Name is what messages call it.
	Name string

	// Boot is how it starts from a disk of its own.
	Boot Boot
	// Arch is set if it runs on only one architecture.
	Arch api.Arch
	// InstalledByHypervisor says that the hypervisor installs it from a restore image, which
	// takes minutes. Its disk is then as large as that installation has made it.
	InstalledByHypervisor bool
	// RunsCloudInit says that it can be given user data for its first boot.
	RunsCloudInit bool
	// Display is its screen if it is given none. The zero value means that it needs none.
	Display Display
	// NeedsLargeMachine says that its default sizes are the setting sizes.macos, not sizes.linux.
	NeedsLargeMachine bool

	// AgentGOOS is the system that its agent is built for. It is empty if there is no agent.
	AgentGOOS string
	// DiskEditedOnHost says that the host's own tools put the agent on its disk, and clean
	// that disk for an export. Otherwise a Linux helper VM does.
	DiskEditedOnHost bool
	// BootsPastAgent says that its boot goes on for long after the agent first answers.
	BootsPastAgent bool
	// AgentServesScreen says that the agent can take pictures and send input.
	AgentServesScreen bool
	// RenewsIdentityInMemory says that a fork can be given its own identity while it runs.
	RenewsIdentityInMemory bool

	// MountsAreDevices says that the hypervisor serves its mounts, in place of the agent. They
	// are then fixed at boot, and can neither hide nor protect a path.
	MountsAreDevices bool
	// MountsVolumes says that its agent can mount the ext4 disk of a volume.
	MountsVolumes bool
	// WorkspaceDir is where a workspace goes, unless its caller names a folder.
	WorkspaceDir string
	// NeedsSlot says that a host runs only a few of these guests at a time.
	NeedsSlot bool
	// ForksRunTogether says that several VMs can run from one saved memory at once.
	ForksRunTogether bool
}

var systems = map[api.OS]System{
	api.Linux: {
		Name:                   "Linux",
		Boot:                   BootEFI,
		RunsCloudInit:          true,
		AgentGOOS:              "linux",
		RenewsIdentityInMemory: true,
		MountsVolumes:          true,
		WorkspaceDir:           "/workspace",
		ForksRunTogether:       true,
	},
	api.MacOS: {
		Name:                  "macOS",
		Boot:                  BootMacOS,
		Arch:                  api.ARM64,
		InstalledByHypervisor: true,
		Display:               Display{Width: 1920, Height: 1200},
		NeedsLargeMachine:     true,
		AgentGOOS:             "darwin",
		DiskEditedOnHost:      true,
		BootsPastAgent:        true,
		AgentServesScreen:     true,
		MountsAreDevices:      true,
		WorkspaceDir:          "/Users/Shared/workspace", // The root is read-only.
		NeedsSlot:             true,
	},
	api.OtherOS: {
		Name:             "another system",
		Boot:             BootEFI,
		RunsCloudInit:    true,
		ForksRunTogether: true,
	},
}

// SystemOf returns the facts about a family. One that is unknown counts as api.OtherOS.
func SystemOf(os api.OS) System {
	if system, known := systems[os]; known {
		return system
	}
	return systems[api.OtherOS]
}

// System returns the facts about the guest's family.
func (h Hardware) System() System { return SystemOf(h.OS) }

// IsKnownOS reports whether Mirage has a family of that name.
func IsKnownOS(os api.OS) bool {
	_, known := systems[os]
	return known
}

// HasAgent reports whether Mirage has an agent for the family.
func (s System) HasAgent() bool { return s.AgentGOOS != "" }
