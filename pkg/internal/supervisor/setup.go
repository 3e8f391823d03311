package supervisor

import (
	"context"
	"crypto/rand"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const setUpTimeout = 2 * time.Minute

// setUp brings the guest in line with the host and the record. It runs after
// every boot, restore, resume and reconfiguration.
func (s *Supervisor) setUp(ctx context.Context, guest *agentclient.Client) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	ctx, stopWatching := s.agentHealth.Watch(ctx)
	defer stopWatching()
	record := s.record()
	setup := wire.Setup{
		Time:    time.Now(),
		Entropy: make([]byte, 32),
		Process: record.Config.Process,
		Mounts:  record.Config.MountPoints(),
		Rosetta: rosettaTag(record.Status.Hardware),
		// Docker mounts each VOLUME, so an image need not have its folder.
		Folders: record.Config.Container.Volumes,
	}
	_, _ = rand.Read(setup.Entropy) // never fails
	// A system that the user installed keeps its own name until it is cloned.
	if record.Config.Boot == vm.BootKernel || record.Cloned {
		setup.Hostname = vm.Hostname(record.Name)
		setup.MachineID = machineID(record.ID)
	}
	s.describeNetwork(&setup)
	if err := guest.Setup(ctx, setup); err != nil {
		return err
	}
	s.log.Info("guest set up",
		zap.String("hostname", setup.Hostname), zap.Int("entropy_bytes", len(setup.Entropy)))
	return nil
}

// refresh repeats setUp, if the agent is there and the guest runs.
func (s *Supervisor) refresh(ctx context.Context) error {
	if guest := s.agent.client(); guest != nil && s.record().Status.State == api.StateRunning {
		return s.setUp(ctx, guest)
	}
	return nil
}

// Reconfigure applies what a front has changed in the record.
func (s *Supervisor) Reconfigure(ctx context.Context) error {
	return s.runTransition(ctx, func(ctx context.Context) error {
		if err := s.reload(); err != nil {
			return err
		}
		s.log.Info("reconfiguring")
		s.withdrawChangedMounts(ctx)
		if err := s.applyNetwork(); err != nil {
			return err
		}
		if err := s.refresh(ctx); err != nil {
			return err
		}
		if err := s.remount(ctx); err != nil {
			return err
		}
		s.applyServices()
		return nil
	})
}

func rosettaTag(hardware vm.Hardware) string {
	if hardware.Extras.Rosetta {
		return hypervisor.RosettaTag
	}
	return ""
}
