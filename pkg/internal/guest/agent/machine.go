package agent

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Machine is the operating system under a Server. Embed Basic to make one.
type Machine interface {
	// Setup applies all but the defaults for commands, and returns variables that
	// commands need because of it, whatever the image sets. Calls never overlap.
	Setup(wire.Setup) (env []string, err error)
	Sync() error
	// Shutdown begins a power-off.
	Shutdown() error
	Info() (wire.Info, error)
	// Account resolves NAME, UID, or either with :GROUP or :GID. The empty string
	// is the agent's own user.
	Account(user string) (Account, error)
	// Spawn starts a program. attr makes it the leader of a new session.
	Spawn(path string, argv []string, attr *syscall.ProcAttr) (Tree, error)
}

// Basic is a Machine that only runs commands, on any Unix.
type Basic struct{}

// Setup changes nothing.
func (Basic) Setup(wire.Setup) ([]string, error) { return nil, nil }

// Sync has nothing to write.
func (Basic) Sync() error { return nil }

// Shutdown refuses.
func (Basic) Shutdown() error {
	return errdefs.New(api.CodeUnsupported, "this agent cannot power its machine off")
}

// Info gives the host name and the addresses.
func (Basic) Info() (wire.Info, error) {
	name, err := os.Hostname()
	return wire.Info{Hostname: name, Addresses: globalAddresses()}, err
}

// globalAddresses lists the addresses by which others could reach the machine.
func globalAddresses() (addresses []netip.Addr) {
	assigned, _ := net.InterfaceAddrs()
	for _, network := range assigned {
		prefix, err := netip.ParsePrefix(network.String())
		if err == nil && prefix.Addr().IsGlobalUnicast() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

func (s *Server) ping(context.Context, wire.None) (wire.None, error) {
	return wire.None{}, nil
}

func (s *Server) setup(_ context.Context, setup wire.Setup) (wire.None, error) {
	s.settingUp.Lock()
	defer s.settingUp.Unlock()
	if s.disks.Load() != nil {
		return wire.None{}, nil // The files that it would set up are another VM's.
	}
	defer s.markConfigured()
	s.keepMounts(setup.Mounts)
	env, err := s.machine.Setup(setup)
	s.defaults.Store(&defaults{
		user: setup.Process.User,
		dir:  setup.Process.Dir,
		env:  slices.Concat(setup.Process.Env, env, setup.Env),
	})
	return wire.None{}, err
}

// bootIDSetter is a Machine that has a boot id.
type bootIDSetter interface {
	SetBootID(id string) error
}

func (s *Server) setBootID(_ context.Context, request wire.BootID) (wire.None, error) {
	setter, ok := s.machine.(bootIDSetter)
	if !ok {
		return wire.None{}, errdefs.New(api.CodeUnsupported, "this guest has no boot id")
	}
	return wire.None{}, setter.SetBootID(request.ID)
}

func (s *Server) sync(context.Context, wire.None) (wire.None, error) {
	return wire.None{}, s.machine.Sync()
}

func (s *Server) info(context.Context, wire.None) (wire.Info, error) {
	return s.machine.Info()
}

// shutdown keeps the agent from exiting until the host has the reply.
func (s *Server) shutdown(c *call, _ wire.None) error {
	s.openCalls.Add(1)
	defer s.openCalls.Add(-1)
	if err := s.machine.Shutdown(); err != nil {
		return err
	}
	if err := c.Send(&wire.None{}); err != nil {
		return err
	}
	c.awaitHangUp()
	return nil
}

// logError reports an error that no call can return. The agent's stderr is the guest's
// console, or the service manager's log.
func logError(doing string, err error) {
	_, _ = os.Stderr.WriteString("mirage-guest: " + doing + ": " + err.Error() + "\n")
}
