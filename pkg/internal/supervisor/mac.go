package supervisor

import (
	"context"
	"errors"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// hypervisorStartTime leaves room to read a large memory back from a slow disk.
const hypervisorStartTime = 10 * time.Minute

// bootCold boots from the disk. A macOS fork has its source's MAC address for the sake
// of their memory, so whichever of the two boots beside the other takes a new one.
func (s *Supervisor) bootCold(notices []string) error {
	if err := s.renewInitrd(); err != nil {
		notices = append(notices, keptAgentNotice(err))
	}
	err := s.startMachine(nil, notices)
	if !errors.Is(err, hypervisor.ErrIdentityInUse) {
		return err
	}
	if err := s.update(func(r *store.Record) { r.Identity.MAC = macFrom(vm.NewID()) }); err != nil {
		return err
	}
	return s.startMachine(nil, notices)
}

// startSpec starts the machine, with the account that a provisioning boot makes.
func (s *Supervisor) startSpec(spec hypervisor.Spec) (hypervisor.Machine, error) {
	record := s.record()
	if record.Provisioning() {
		admin, err := account.Read(s.path(record.Files.Password))
		if err != nil {
			return nil, err
		}
		spec.Account = &admin
	}
	stuck := errdefs.New(api.CodeBootFailed, "the hypervisor did not start %s within %s", record.Name, hypervisorStartTime)
	ctx, cancel := context.WithTimeoutCause(s.life, hypervisorStartTime, stuck)
	defer cancel()
	machine, err := s.driver.Start(ctx, spec)
	if err != nil && errors.Is(context.Cause(ctx), stuck) {
		return nil, stuck
	}
	if err == nil && record.Config.Mac.Provision && record.Files.Password == "" {
		// The first boot is spent. Should this fail, prep finds out by waiting.
		_ = s.update(func(r *store.Record) { r.Config.Mac.Provision = false })
	}
	return machine, err
}

// networkOf returns the rules in force. A boot that brings the agent by SSH
// needs the private network, and gets nothing beyond it.
func networkOf(record store.Record) vm.Network {
	if record.AwaitsAgentBySSH() {
		return vm.Network{Mode: api.NetAllowlist}
	}
	return record.Config.Network
}

func (s *Supervisor) openSSH(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	if record := s.record(); !record.AwaitsAgentBySSH() {
		return nil, errdefs.New(api.CodeWrongState, "%s is not waiting for its agent", record.Name)
	}
	return s.uplink.network.Dial(ctx, 22)
}

func rosettaTag(hardware vm.Hardware) string {
	if hardware.Extras.Rosetta {
		return hypervisor.RosettaTag
	}
	return ""
}

// showWindow opens the window of `start --gui`, where the driver has one. Closing
// it shuts the guest down, since a process cannot open another.
func (s *Supervisor) showWindow() {
	windower, ok := s.machine.(hypervisor.Windower)
	if !ok || !s.launch.GUI {
		return
	}
	closed, err := windower.ShowWindow(s.record().Name)
	if err == nil {
		err = s.update(func(r *store.Record) { r.Status.Window = true })
		go func() {
			<-closed
			_, _ = s.Stop(context.Background(), false)
		}()
	}
	if err != nil {
		s.log.Warn("no window", zap.Error(err))
	}
}
