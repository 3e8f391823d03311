package api

import (
	"net"
	"strconv"
)

// VMForward adds, lists or removes the host ports that lead into a VM.
const VMForward Operation[ForwardArgs, ForwardResult] = "vm_forward"

// ForwardArgs are the arguments of vm_forward.
type ForwardArgs struct {
	Name      string        `json:"name" desc:"The VM, from vm_list." pattern:"name"`
	Action    ForwardAction `json:"action,omitempty" desc:"What to do. Default: add if a port is given, otherwise list." enum:"add,list,remove"`
	GuestPort int           `json:"guest_port,omitempty" desc:"Port in the guest. Needed to add; to remove, give this or host_port." min:"1" max:"65535"`
	HostPort  int           `json:"host_port,omitempty" desc:"Port on the host. Default, or 0: any free one." min:"0" max:"65535"`
	Bind      string        `json:"bind,omitempty" desc:"Host address to listen on. Default localhost; 0.0.0.0 lets other machines in." max:"64" holds:"text"`
	Protocol  Protocol      `json:"protocol,omitempty" desc:"Default tcp." enum:"tcp,udp"`
	Ports     []string      `json:"ports,omitempty" desc:"In place of those four: [[ADDRESS:]HOSTPORT:]GUESTPORT[/udp], where a port may be a range such as 8000-8010. To remove, a port alone is the host's." max:"256" holds:"text"`
}

// PortsArg gives a new VM forwards.
type PortsArg struct {
	Ports []string `json:"ports,omitempty" desc:"Forwards: [[ADDRESS:]HOSTPORT:]PORT[/udp]." max:"256" holds:"text"`
}

// Protocol is what a forward carries.
type Protocol string

// The protocols.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Suffix returns what follows a port of this protocol. TCP goes without saying.
func (p Protocol) Suffix() string {
	if p == UDP {
		return "/udp"
	}
	return ""
}

// ForwardResult is the result of vm_forward.
type ForwardResult struct {
	Name     string    `json:"name" desc:"The VM's name."`
	HostPort int       `json:"host_port,omitempty" desc:"The host's port of the forward that was added."`
	Address  string    `json:"address,omitempty" desc:"Where to connect to the forward that was added, such as localhost:8080."`
	Added    []Forward `json:"added,omitempty" desc:"All that were added, of which host_port and address describe the first."`
	Forwards []Forward `json:"forwards" desc:"All the forwards that the VM now has."`
	Notices  []string  `json:"notices,omitempty" desc:"What is worth knowing."`
}

// ForwardAction is what a call of vm_forward does.
type ForwardAction string

// The actions.
const (
	AddForward    ForwardAction = "add"
	ListForwards  ForwardAction = "list"
	RemoveForward ForwardAction = "remove"
)

// Forward carries connections or datagrams from a host address to a port in the guest.
type Forward struct {
	Bind      string   `json:"bind" desc:"Host address that listens."`
	HostPort  int      `json:"host_port" desc:"Port on the host."`
	GuestPort int      `json:"guest_port" desc:"Port in the guest."`
	Protocol  Protocol `json:"protocol" desc:"tcp or udp."`
}

// Route says in words where the forward leads.
func (f Forward) Route() string {
	return f.Address() + " leads to port " + strconv.Itoa(f.GuestPort) + f.Protocol.Suffix()
}

// Address is where the forward listens.
func (f Forward) Address() string { return net.JoinHostPort(f.Bind, strconv.Itoa(f.HostPort)) }
