package wire

import (
	"context"
	"net"
)

// Where the agent listens.
const (
	VsockPort = 1024
	// ControlPort and DataPort are the names of two virtio-serial ports.
	ControlPort = "org.mirage.control"
	DataPort    = "org.mirage.data"
	// PrivateCID is the address that Apple's framework gives every guest. Only
	// the process that owns such a VM can dial it, so the agent asks for no
	// token there. Drivers on a shared vsock never use it.
	PrivateCID = 3
)

// Line holds the host's connections to the agent of one machine, which last as long as the
// machine. One of Serial and Vsock is set.
type Line struct {
	// Control is a private serial port that resets Serial and delivers the
	// token for Vsock. It is nil for a guest at PrivateCID.
	Control net.Conn
	Serial  net.Conn
	Vsock   func(context.Context) (net.Conn, error)
}

// Transport names the way that calls travel.
func (l Line) Transport() string {
	if l.Vsock != nil {
		return "vsock"
	}
	return "serial"
}
