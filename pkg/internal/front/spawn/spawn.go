// Package spawn starts supervisor processes, and asks the supervisor program what this
// host's hypervisor can do.
package spawn

import (
	"context"
	"fmt"
	"os"
	"runtime"

	"github.com/mirage/mirage/pkg/internal/macos/codesign"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service starts supervisors for the VMs of one home.
type Service struct {
	Home      store.Home
	Transport config.Transport
	Proxy     config.Proxy
	// Admission, if set, is asked before a VM starts.
	Admission Admission
	// RenewAgent gives the current agent to a guest that cannot get it while it boots.
	RenewAgent func(context.Context, *store.VM) error
}

// Spawn hands a claimed VM to a new supervisor. The caller still closes claim.
func (s *Service) Spawn(
	ctx context.Context, v *store.VM, claim *os.File, launch control.Launch,
) (*control.Client, error) {
	if err := s.admit(ctx, v); err != nil {
		return nil, err
	}
	path, err := s.SupervisorPath(ctx)
	if err != nil {
		return nil, err
	}
	sockets, err := s.Home.SocketDir()
	if err != nil {
		return nil, err
	}
	log, err := openSupervisorLog(v)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// The guest still works with the agent that it has, and `info` says that it is older.
	if err := s.RenewAgent(ctx, v); err != nil {
		_, _ = fmt.Fprintln(log, "The current agent could not be put in the guest:", err)
	}
	if err := v.CheckTurn(); err != nil {
		return nil, err
	}
	launch.Dir = v.Dir
	process := control.Process{
		Path:      path,
		Env:       s.supervisorEnv(v.Config),
		SocketDir: sockets,
		Claim:     claim,
		Stderr:    log,
	}
	return control.Spawn(ctx, process, launch)
}

func openSupervisorLog(v *store.VM) (*os.File, error) {
	if err := os.MkdirAll(v.LogDir(), 0o700); err != nil {
		return nil, err
	}
	path := vmlog.Path(v.LogDir(), vmlog.Supervisor)
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

// Probe says how this host would run the hardware.
func (s *Service) Probe(ctx context.Context, hardware vm.Hardware) (vm.Hypervisor, error) {
	path, err := s.SupervisorPath(ctx)
	if err != nil {
		return vm.Hypervisor{}, err
	}
	return control.Probe(ctx, path, s.driverEnv(), hardware)
}

// SupervisorPath returns the path of a supervisor that can run VMs. On a Mac that
// takes a signature, which `go install` does not give.
func (s *Service) SupervisorPath(ctx context.Context) (string, error) {
	path, err := programs.Supervisor()
	if err != nil || runtime.GOOS != "darwin" {
		return path, err
	}
	return codesign.Entitled(ctx, path, s.Home.SignedDir())
}
