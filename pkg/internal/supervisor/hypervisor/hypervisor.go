// Package hypervisor is the contract between the supervisor and a driver.
//
// Driver and Machine are required. Every other interface is an optional ability, which
// callers ask for by type assertion. No caller branches on a driver's name.
package hypervisor

import (
	"context"
	"io"
	"net"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Driver starts machines on one hypervisor.
type Driver interface {
	// Probe says how this host would run the hardware, or why it cannot.
	Probe(ctx context.Context, hardware vm.Hardware) (vm.Hypervisor, error)
	// Start returns once the guest's processors run. ctx bounds only the start.
	// When Spec.Restore cannot be restored, the error wraps ErrRestore.
	Start(ctx context.Context, spec Spec) (Machine, error)
}

// Machine is a started guest. It does not outlive the process that started it.
type Machine interface {
	// Line returns the connections over which the guest's agent is reached.
	Line() wire.Line
	// PowerButton asks the guest to shut down. A guest may ignore it.
	PowerButton(ctx context.Context) error
	// Kill cuts the power. It may be called at any time, and more than once.
	Kill()
	// Wait blocks until the machine has ended and let go of its files. It
	// returns nil after a power-off or a Kill, and otherwise why it crashed.
	Wait() error
}

// Reporter is a Machine whose start can differ from what Probe announced, to suit its
// saved memory or its NVRAM.
type Reporter interface {
	Report() Report
}

// Report describes how a machine was started.
type Report struct {
	// Fingerprint takes the place of the probe's, for memories saved from this machine.
	Fingerprint string
	// Notices add to the probe's.
	Notices []string
}

// Pinger is a Machine whose hypervisor is a separate process, which can hang.
type Pinger interface {
	// Ping returns once the hypervisor has answered. It does so at once, even while it
	// is busy with another call.
	Ping(ctx context.Context) error
}

// Meter is a Machine that can be measured from outside, and so without an agent.
type Meter interface {
	// Usage leaves out the network, and whatever else it cannot measure before ctx ends.
	Usage(ctx context.Context) vm.Usage
}

// Pauser is a Machine whose processors can be halted.
type Pauser interface {
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
}

// ScreenDialer is a Machine whose screen can be reached over RFB (VNC).
type ScreenDialer interface {
	// DialScreen opens a connection. The password is empty if none is asked for.
	DialScreen(ctx context.Context) (conn net.Conn, password string, err error)
}

// Screenshotter is a ScreenDialer that can take a screenshot more quickly than over RFB.
type Screenshotter interface {
	// Screenshot returns what the screen shows, in the binary PPM format.
	Screenshot(ctx context.Context) ([]byte, error)
}

// Ejecter is a Machine whose ISO can be taken out while it runs.
type Ejecter interface {
	Eject(ctx context.Context) error
}

// Identifier is a Driver whose machines need a vm.Identity.Machine.
type Identifier interface {
	NewMachineID(os api.OS) ([]byte, error)
}

// Spec is everything a driver needs. Paths are absolute.
type Spec struct {
	Name     string
	Hardware vm.Hardware
	Identity vm.Identity

	// Kernel, Initrd and Cmdline are used with vm.BootKernel. The driver adds its own
	// console to Cmdline.
	Kernel, Initrd, Cmdline string
	// NVRAM is the firmware's storage, which the other ways to boot need. For vm.BootEFI
	// the driver creates it when it is missing.
	NVRAM string
	// Disks appear in order, the first as /dev/vda.
	Disks []Disk
	ISO   string
	// Shares are for guests that cannot mount folders through the agent.
	Shares []vm.Mount

	// Frames is one end of a datagram socket pair: one Ethernet frame a datagram.
	// The caller keeps it open while the machine lives.
	Frames *os.File
	// Bridge, when set, connects the network card to that host interface instead.
	Bridge string
	// Console receives the guest's serial console.
	Console io.Writer
	// Lock, when set, stays open in any process that the driver starts, so that
	// nobody takes the VM for stopped while such a process is still dying.
	Lock *os.File

	// Restore, when set, is the saved memory to continue from, in place of a boot.
	Restore *SavedMemory
	// Account, when set, is made on the first boot of a macOS guest that is
	// Installed.Provisionable, with Remote Login on. Later boots ignore it.
	Account *account.Account
}

// Disk is one block device.
type Disk struct {
	Path string
	// Overlay marks a qcow2 chain. Formats are stated, never guessed.
	Overlay  bool
	ReadOnly bool
	// Scratch says that the content dies with the VM, so flushes may be skipped.
	Scratch bool
	// Serial, if set, is the serial number that the guest sees. It has at most 20 ASCII characters.
	Serial string
}
