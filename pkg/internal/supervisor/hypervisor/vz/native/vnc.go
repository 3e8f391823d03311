//go:build (darwin && cgo) || vzstub

package native

import (
	"github.com/Code-Hex/vz/v3"
	"github.com/ebitengine/purego/objc"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// VNCServer is the framework's private screen server. It listens on every
// interface of the host, and has no option to do otherwise.
type VNCServer struct{ object objc.ID }

// StartVNC serves the screen of machine on a free port.
func StartVNC(machine *vz.VirtualMachine, password string) (*VNCServer, error) {
	const initServer = "initWithPort:queue:securityConfiguration:"
	security, err := alloc("_VZVNCAuthenticationSecurityConfiguration", "initWithPassword:")
	if err != nil {
		return nil, err
	}
	server, err := alloc("_VZVNCServer", initServer, "setVirtualMachine:", "start", "port", "stop")
	if err != nil {
		return nil, err
	}
	// Nothing here is released: private classes do not say what they retain,
	// and a process has one server. The main queue would need a run loop.
	security = security.Send(sel("initWithPassword:"), newString(password))
	server = server.Send(sel(initServer), uint16(0), system().globalQueue(0, 0), security)
	if server == 0 {
		return nil, errdefs.New(api.CodeUnsupported, "this macOS refused to make a VNC server")
	}
	onQueue(machine, func(object objc.ID) { server.Send(sel("setVirtualMachine:"), object) })
	server.Send(sel("start"))
	return &VNCServer{server}, nil
}

// Port is 0 until the server listens.
func (s *VNCServer) Port() uint16 { return objc.Send[uint16](s.object, sel("port")) }

// Stop closes the port.
func (s *VNCServer) Stop() { s.object.Send(sel("stop")) }
