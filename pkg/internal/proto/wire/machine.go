package wire

import (
	"net/netip"
	"time"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// The calls that concern the guest as a whole.
const (
	CallPing     Call[None, None]  = "ping"
	CallSetup    Call[Setup, None] = "setup"
	CallSync     Call[None, None]  = "sync"
	CallShutdown Call[None, None]  = "shutdown"
	CallInfo     Call[None, Info]  = "info"
	// CallDial replies once connected. Both byte streams follow the reply.
	CallDial Call[Dial, None] = "dial"
)

// Setup is what the host tells a guest after every boot, restore and resume.
type Setup struct {
	// Time sets the clock, unless it is zero.
	Time time.Time
	// Entropy reseeds the kernel's random numbers.
	Entropy []byte
	// Hostname and MachineID stay as they are when empty.
	Hostname  string
	MachineID string
	// Process holds the defaults for commands and the owner of written files.
	Process vm.Process
	// Env is added to Process.Env.
	Env []string
	// Network is nil for a guest whose link stays down.
	Network *Network
	// TrustPEM holds certificates that the guest's TLS clients are to trust.
	TrustPEM []byte
	// Rosetta is the virtiofs tag under which a Linux guest finds it, if it has it.
	Rosetta string
	// Mounts are the places of the mounts to keep, of any kind. Others are unmounted.
	Mounts []string
	// PublicRootsPEM comes with TrustPEM, for a guest that has no list of authorities.
	PublicRootsPEM []byte
	// Folders are made at a Linux guest's boot, if they are missing.
	Folders []string
}

// Network configures the guest's network card.
type Network struct {
	Address netip.Prefix
	Gateway netip.Addr
	DNS     []netip.Addr
	MTU     int
	// DHCP has the guest ask the network for the fields above.
	DHCP bool
}

// Info is what a guest says about itself.
type Info struct {
	// OS is the name of the distribution, and Kernel the kernel's release.
	OS        string
	Kernel    string
	Hostname  string
	Addresses []netip.Addr
	Uptime    time.Duration
	// The load averages are in hundredths.
	Load1, Load5, Load15 uint32
	// The sizes are in bytes. The disk is the root file system.
	MemoryTotal, MemoryAvailable uint64
	DiskTotal, DiskAvailable     uint64
}

// Dial asks for a connection to a port on the guest's loopback, or else on its own address.
type Dial struct {
	Port int
}
