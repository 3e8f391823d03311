package vm

import (
	"net"
	"strconv"

	"github.com/mirage/mirage/pkg/api"
)

// Network holds a VM's egress rules.
type Network struct {
	Mode api.NetworkMode `json:"mode"`
	// Bridge is the host interface of NetBridged.
	Bridge string   `json:"bridge,omitempty"`
	Allow  []string `json:"allow,omitempty"`
	// Secrets are names. Values never enter a VM's record.
	Secrets []string `json:"secrets,omitempty"`
	// Author says who chose these rules, for this VM or for the one that it is a copy of.
	Author Author `json:"author,omitempty" since:"1"`
	// AgentSecrets are those of Secrets that an agent asked for, and no person gave.
	AgentSecrets []string `json:"agent_secrets,omitempty" since:"1"`
}

// Author is the kind of caller that chose a setting.
type Author string

// The authors.
const (
	ByPerson Author = "person"
	ByAgent  Author = "agent"
)

// Confined reports whether a person has kept the network narrower than the internet.
// An agent needs approval to widen it.
func (n Network) Confined() bool { return n.Author == ByPerson && api.NetPublic.Wider(n.Mode) }

// Forward carries connections or datagrams from a host address to a port in the guest.
type Forward struct {
	Bind      string `json:"bind" desc:"Host address that listens."`
	HostPort  int    `json:"host_port" desc:"Port on the host."`
	GuestPort int    `json:"guest_port" desc:"Port in the guest."`
	UDP       bool   `json:"udp,omitempty" since:"1"`
}

// Protocol returns what the forward carries.
func (f Forward) Protocol() api.Protocol {
	if f.UDP {
		return api.UDP
	}
	return api.TCP
}

// Described returns the forward as a result has it.
func (f Forward) Described() api.Forward {
	return api.Forward{Bind: f.Bind, HostPort: f.HostPort, GuestPort: f.GuestPort, Protocol: f.Protocol()}
}

// String returns the forward as a user writes it.
func (f Forward) String() string {
	return f.Address() + ":" + strconv.Itoa(f.GuestPort) + f.Protocol().Suffix()
}

// Address is where the forward listens.
func (f Forward) Address() string { return net.JoinHostPort(f.Bind, strconv.Itoa(f.HostPort)) }

// ClosedForward is a forward whose port could not be opened.
type ClosedForward struct {
	Forward
	Cause string `json:"cause"`
}
