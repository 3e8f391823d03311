//go:build (darwin && cgo) || vzstub

package vz

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/native"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// vncListenTimeout is how long the VNC server may take to open its port.
const vncListenTimeout = 10 * time.Second

// screen is the VNC server of a machine that opted in to one.
type screen struct {
	server   *native.VNCServer
	password string
	// missing says why there is no server.
	missing error
}

// startVNC starts the machine's VNC server, or says why it has none.
func (m *machine) startVNC() error {
	if err := m.requireDisplay(); err != nil {
		return err
	}
	if !m.plan.Hardware.Extras.VNC {
		return errdefs.New(api.CodeUnsupported,
			"%s has no VNC server, which on a Mac is opt-in because it listens on every interface",
			m.plan.Name).
			WithHint("Turn it on with `mirage set %s --vnc` (vm_configure), "+
				"then `mirage restart %[1]s` (vm_restart).", m.plan.Name)
	}
	var secret [6]byte // VNC uses eight characters, however many it is given
	_, _ = rand.Read(secret[:])
	password := base64.RawURLEncoding.EncodeToString(secret[:])
	server, err := native.StartVNC(m.vm, password)
	if err != nil {
		return err
	}
	m.screen.server = server
	m.screen.password = password
	m.cleanups = append(m.cleanups, server.Stop)
	return nil
}

func (m *machine) requireDisplay() error {
	if m.plan.Screen == (vm.Display{}) {
		return errdefs.New(api.CodeUnsupported, "%s has no display", m.plan.Name).
			WithHint("Give it one with `mirage set %s --display 1280x800 --vnc` (vm_configure), "+
				"for the next start.", m.plan.Name)
	}
	return nil
}

func (m *machine) DialScreen(ctx context.Context) (net.Conn, string, error) {
	if m.screen.missing != nil {
		return nil, "", m.screen.missing
	}
	notListening := errdefs.New(api.CodeTimeout, "the framework's VNC server does not listen")
	ctx, cancel := context.WithTimeoutCause(ctx, vncListenTimeout, notListening)
	defer cancel()
	for m.screen.server.Port() == 0 {
		if err := m.waitToPoll(ctx); err != nil {
			return nil, "", err
		}
	}
	address := fmt.Sprintf("127.0.0.1:%d", m.screen.server.Port())
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	return conn, m.screen.password, err
}
