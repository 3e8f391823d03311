package wire

import "net/netip"

const (
	// CallConnect is CallDial for a Unix socket, or for a port at any address.
	CallConnect Call[Address, None] = "connect"
	// CallListen replies once it listens, and then sends an Accepted for each connection. The
	// listener and its socket file last as long as the stream.
	CallListen Call[Address, Listening] = "listen"
	// CallPickUp is CallDial for a connection that a listener has accepted. It exists because
	// only the host opens streams.
	CallPickUp Call[PickUp, None] = "pick_up"
)

// Address is a Unix socket if it has that, and else a TCP port.
type Address struct {
	// Hosts are the port's addresses. CallConnect takes the first that answers. CallListen needs
	// the first, and takes the others if it can.
	Hosts []netip.Addr
	Port  int
	// Socket is a path, from the user's home folder if it is relative.
	Socket string
	// User is whose permissions apply, as in Exec.User.
	User string
}

// Listening is the reply of CallListen.
type Listening struct {
	// Port is the one that the guest has chosen, if the host asked for 0.
	Port int
}

// Accepted announces a connection.
type Accepted struct {
	ID string
	// From and FromPort are zero for a Unix socket.
	From     netip.Addr
	FromPort uint16
}

// PickUp names the connection of an Accepted.
type PickUp struct {
	ID string
}
