// Package vm describes virtual machines as plain data.
//
// Most types here are stored in a VM's record. A new field of those needs omitempty or omitzero,
// and a since tag that keeps older programs from erasing it. The test of state/store prints
// the tag to add.
package vm

import (
	"runtime"

	"github.com/mirage/mirage/pkg/api"
)

// HostArch is the architecture that this host runs at full speed.
const HostArch = api.Arch(runtime.GOARCH)

// Boot is the way a guest starts.
type Boot string

// The ways to boot.
const (
	// BootKernel loads Mirage's kernel and initramfs, with the agent as PID 1.
	BootKernel Boot = "kernel"
	// BootEFI leaves the disk or the ISO to its own boot loader.
	BootEFI Boot = "efi"
	// BootMacOS uses Apple's boot loader.
	BootMacOS Boot = "macos"
)

// Config is what a VM is made of and what it may do. Clones inherit all of it, and images all
// that Portable keeps.
type Config struct {
	Hardware
	// Agent says that the guest runs mirage-guest, so a start waits for it.
	Agent bool `json:"agent"`
	// AgentPending says that the system was made by another tool, and is to get
	// the agent before it first runs.
	AgentPending bool `json:"agent_pending,omitempty" since:"1"`
	// Init is a program, such as systemd, to which the agent hands PID 1.
	Init    string  `json:"init,omitempty"`
	Process Process `json:"process,omitzero"`
	// Original is set once the user, the working folder or a variable has been changed.
	Original *Original `json:"original,omitempty" since:"1"`
	// Container has the rest of a container image's settings.
	Container Container `json:"container,omitzero" since:"1"`
	// Labels are those of the image, and those that the user added.
	Labels map[string]string `json:"labels,omitempty" since:"1"`
	// Services start at each boot.
	Services []Service `json:"services,omitempty" since:"1"`
	Network  Network   `json:"network"`
	Mounts   []Mount   `json:"mounts,omitempty"`
	// Volumes are the named volumes, each of which is a further disk.
	Volumes []Volume `json:"volumes,omitempty" since:"1"`
	// LocalDirs are guest paths in mounts that a folder on the guest's own disk covers.
	LocalDirs []string `json:"local_dirs,omitempty" since:"1"`
	Mac       Mac      `json:"mac,omitzero"`
}

// Hardware is all that must be the same for a saved memory to be restored.
type Hardware struct {
	OS       api.OS   `json:"os"`
	Arch     api.Arch `json:"arch"`
	Boot     Boot     `json:"boot"`
	CPUs     int      `json:"cpus"`
	MemoryMB int      `json:"memory_mb"`
	DiskMB   int      `json:"disk_mb"`
	Display  Display  `json:"display,omitzero"`
	Extras   Extras   `json:"extras,omitzero"`
}

// Display is the size of the screen in pixels. The zero value is no screen.
type Display struct {
	Width  int `json:"width"`
	Height int `json:"height"`
}

// Extras are opt-in devices and abilities that not every hypervisor has.
type Extras struct {
	Rosetta    bool `json:"rosetta,omitempty"`
	Nested     bool `json:"nested,omitempty"`
	Audio      bool `json:"audio,omitempty"`
	Microphone bool `json:"microphone,omitempty"`
	Clipboard  bool `json:"clipboard,omitempty"`
	// VNC allows a screen server that other machines can reach, where the
	// hypervisor has no private one.
	VNC bool `json:"vnc,omitempty"`
}

// Process holds a VM's defaults for commands, with Docker's meanings.
type Process struct {
	User       string   `json:"user,omitempty"`
	Env        []string `json:"env,omitempty"`
	Dir        string   `json:"dir,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
}

// Portable returns the configuration that an image or an export of the VM gets. It lacks all
// access to this host, so a new field that gives some must be cleared here.
func (c Config) Portable() Config {
	c.Original = nil // the present defaults become the image's own
	c.Network = Network{}
	c.Mounts = nil
	c.LocalDirs = nil
	c.Volumes = nil
	c.Extras = Extras{Rosetta: c.Extras.Rosetta, Nested: c.Extras.Nested}
	c.Mac = Mac{MinCPUs: c.Mac.MinCPUs, MinMemoryMB: c.Mac.MinMemoryMB}
	return c
}

// BootsWithAgent reports whether the guest has the agent, or is to get it before it starts.
func (c Config) BootsWithAgent() bool { return c.Agent || c.AgentPending }
