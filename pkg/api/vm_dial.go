package api

// VMDial joins its caller's streams to one connection that is made inside a guest.
const VMDial Operation[DialArgs, struct{}] = "vm_dial"

// DialArgs are the arguments of vm_dial. They give a port, a socket or an accepted connection.
type DialArgs struct {
	Name string `json:"name" desc:"The VM in which to connect." pattern:"name"`
	GuestAddress
	Accepted string `json:"accepted,omitempty" desc:"The id of a connection that vm_listen has announced." max:"64" holds:"text"`
}

// GuestAddress is a TCP port or a Unix socket, as a guest sees it.
type GuestAddress struct {
	// The argument host chooses a host of a fleet, so this one has another name.
	Host   string `json:"address,omitempty" desc:"The port's host name or IP address. Default: the guest itself." max:"255" holds:"text"`
	Port   int    `json:"port,omitempty" desc:"A TCP port." min:"0" max:"65535"`
	Socket string `json:"socket,omitempty" desc:"The path of a Unix socket, from the user's home folder if it is relative." max:"4096" holds:"text"`
	User   string `json:"user,omitempty" desc:"Whose permissions apply. Default: the VM's user." max:"256" holds:"text"`
}
