//go:build (darwin && cgo) || vzstub

package vz

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/native"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// screen is the VNC server of a machine that opted in to one.
type screen struct {
	server   *native.VNCServer
	password string
	// missing says why there is no server.
	missing error
}

// serveScreen never fails a start. The server is private API that any update of
// macOS may take away, and the VM is of use without it.
func (m *machine) serveScreen() error {
	if m.screen.missing = m.needDisplay(); m.screen.missing != nil {
		return nil
	}
	if !m.plan.Hardware.Extras.VNC {
		m.screen.missing = errdefs.New(api.CodeUnsupported, "%s has no VNC server, which on a Mac is opt-in because it listens on every interface", m.plan.Name).
			WithHint("Turn it on with `mirage set %s --vnc && mirage restart %[1]s` (vm_configure, vm_restart).", m.plan.Name)
		return nil
	}
	var secret [6]byte // VNC uses eight characters, however many it is given
	_, _ = rand.Read(secret[:])
	m.screen.password = base64.RawURLEncoding.EncodeToString(secret[:])
	if m.screen.server, m.screen.missing = native.StartVNC(m.vm, m.screen.password); m.screen.missing == nil {
		m.cleanups = append(m.cleanups, m.screen.server.Stop)
	}
	return nil
}

func (m *machine) needDisplay() error {
	if m.plan.Screen == (vm.Display{}) {
		return errdefs.New(api.CodeUnsupported, "%s has no display", m.plan.Name).
			WithHint("Give it one with `mirage set %s --display 1280x800 --vnc` (vm_configure), for the next start.", m.plan.Name)
	}
	return nil
}

func (m *machine) DialScreen(ctx context.Context) (net.Conn, string, error) {
	if m.screen.missing != nil {
		return nil, "", m.screen.missing
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Second, errdefs.New(api.CodeTimeout, "the framework's VNC server does not listen"))
	defer cancel()
	for m.screen.server.Port() == 0 {
		if err := m.sleep(ctx); err != nil {
			return nil, "", err
		}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", m.screen.server.Port()))
	return conn, m.screen.password, err
}

// mainThread takes the work that AppKit allows only on a process's first thread.
var mainThread = make(chan func())

// Only a lock taken during init keeps main on that thread.
func init() { runtime.LockOSThread() }

// Main runs program and keeps the calling thread, which must be that of main.main,
// for a window. As that may never give the thread back, Main exits by itself.
func Main(program func() int) int {
	go func() { os.Exit(program()) }()
	for {
		(<-mainThread)()
	}
}

// ShowWindow works once, since AppKit launches once in a process.
func (m *machine) ShowWindow(title string) (<-chan struct{}, error) {
	if err := m.needDisplay(); err != nil {
		return nil, err
	}
	if m.windowShown.Swap(true) {
		return nil, errdefs.New(api.CodeAlreadyExists, "%s already has a window", m.plan.Name).WithHint("Look for it in the Dock.")
	}
	closed := make(chan struct{})
	mainThread <- func() {
		defer close(closed)
		// This fails only before macOS 12, where no machine starts.
		_ = m.vm.StartGraphicApplication(float64(m.plan.Screen.Width), float64(m.plan.Screen.Height), vz.WithWindowTitle(title))
	}
	return closed, nil
}
