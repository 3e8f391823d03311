package supervisor

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/identity"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const setUpTime = 2 * time.Minute

// setUp brings the guest in line with the host and the record. It runs after
// every boot, restore, resume and reconfiguration.
func (s *Supervisor) setUp(ctx context.Context, guest *agentclient.Client) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTime)
	defer cancel()
	ctx, stopWatching := s.agentHealth.Watch(ctx)
	defer stopWatching()
	record := s.record()
	setup := wire.Setup{Time: time.Now(), Entropy: make([]byte, 32), Process: record.Config.Process, Mounts: mountPoints(record.Config)}
	_, _ = rand.Read(setup.Entropy)
	setup.Rosetta = rosettaTag(record.Status.Hardware)
	// A system that the user installed keeps its own name until it is cloned.
	if record.Config.Boot == vm.BootKernel || record.Cloned {
		setup.Hostname, setup.MachineID = vm.Hostname(record.Name), machineID(record.ID)
	}
	s.describeNetwork(&setup)
	if err := guest.Setup(ctx, setup); err != nil {
		return err
	}
	s.log.Info("guest set up", zap.String("hostname", setup.Hostname), zap.Int("entropy_bytes", len(setup.Entropy)))
	return nil
}

// renewIdentity runs once in the life of a copy, so keys that its user installs stay.
func (s *Supervisor) renewIdentity(ctx context.Context, guest *agentclient.Client) error {
	record := s.record()
	ctx, cancel := context.WithTimeout(ctx, setUpTime)
	defer cancel()
	if isTemplate := record.Role == store.Helper && s.launch.WarmUp; isTemplate {
		return s.markIfAnonymous(ctx, guest, record.Config)
	}
	if !record.Inherited {
		return nil
	}
	secrets := secret.NewStore(s.home)
	notices, err := identity.Copy{
		Guest: guest,
		Secret: func(ctx context.Context, label string) ([]byte, error) {
			return secrets.Derive(ctx, record.ID+" "+label)
		},
		Mounts:  mountPoints(record.Config),
		Forked:  record.Status.Restored && record.Config.System().RenewsIdentityInMemory,
		OwnInit: hasOwnInit(record.Config),
	}.Renew(ctx)
	if err != nil {
		return err
	}
	return s.update(func(r *store.Record) {
		r.Inherited = false
		r.Status.Notices = append(r.Status.Notices, notices...)
	})
}

func hasOwnInit(config vm.Config) bool { return config.Init != "" || config.Boot == vm.BootEFI }

// markIfAnonymous saves each warm run of most images the renewal. The kernel makes its
// boot id when it is first read, and without an init system nothing has read it.
func (s *Supervisor) markIfAnonymous(ctx context.Context, guest *agentclient.Client, config vm.Config) error {
	if config.Boot != vm.BootKernel || hasOwnInit(config) {
		return nil
	}
	hasKeys, err := identity.HasHostKeys(ctx, guest)
	return s.update(func(r *store.Record) { r.Anonymous = err == nil && !hasKeys })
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
	return s.transit(ctx, func(ctx context.Context) error {
		if err := s.withVM(func(v *store.VM) error { return errors.Join(v.Reload(), v.Err) }); err != nil {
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
		return s.remount(ctx)
	})
}

func machineID(vmID string) string {
	sum := sha256.Sum256([]byte("machine-id " + vmID))
	return hex.EncodeToString(sum[:16])
}
