package supervisor

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// How long a guest has to shut down before its power is cut. A whole operating system
	// stops many services first.
	agentShutdownTimeout  = 30 * time.Second
	systemShutdownTimeout = 2 * time.Minute

	// powerOffTimeout is how long one request to power off gets before the next is made.
	powerOffTimeout = 5 * time.Second
)

// Stop ends the VM, gently unless forced.
func (s *Supervisor) Stop(ctx context.Context, force bool) (forced bool, err error) {
	s.log.Info("stopping", zap.Bool("force", force))
	if !force {
		// Under a frozen hypervisor the shutdown would time out and cut the power, which
		// the caller did not ask for.
		if err := s.checkHypervisor(); err != nil {
			return false, err
		}
		forced = !s.shutDown(s.shutdownTimeout(), ending{})
	}
	s.end(ending{})
	s.release()
	// A run need not wait for its hypervisor to free its memory, unless the next
	// one may need its slot on a Mac, or its volumes.
	record := s.record()
	holdsNothing := !record.Config.System().NeedsSlot && len(record.Config.Volumes) == 0
	if record.Role == store.Run && holdsNothing && s.isReady() {
		s.machine.Kill()
		s.destroy()
		return forced, nil
	}
	select {
	case <-s.done:
		return forced, nil
	case <-ctx.Done():
		return forced, ctx.Err()
	}
}

// Terminate stops the VM because the process was told to end.
func (s *Supervisor) Terminate() {
	if s.orphan.Stop() {
		// Start has not been called, so there is no VM.
		close(s.done)
		return
	}
	select {
	case <-s.launched:
	case <-s.done:
		return
	}
	force := s.record().Role != store.Kept && !s.mustShutDown()
	if _, err := s.Stop(context.Background(), force); err != nil {
		s.end(ending{reason: "its supervisor was told to end, and " + err.Error()})
	}
}

func (s *Supervisor) shutdownTimeout() time.Duration {
	config := s.record().Config
	agentIsInit := config.Boot == vm.BootKernel && config.Init == ""
	if !config.Agent || agentIsInit {
		return agentShutdownTimeout
	}
	return systemShutdownTimeout
}

// expire ends a VM whose time is up. If it goes to the trash or writes volumes, its
// programs get a moment to put their files in order.
func (s *Supervisor) expire() {
	expired := ending{expired: true, reason: "its time to live ran out"}
	if s.record().Role == store.Kept || s.mustShutDown() {
		s.shutDownOrCut(expired)
		return
	}
	s.end(expired)
}

// shutDownOrCut gives the guest a short time to shut down, and then cuts its power.
func (s *Supervisor) shutDownOrCut(e ending) {
	poweredOff := s.shutDown(control.DeletionShutdownTimeout, e)
	if !poweredOff && s.isReady() {
		// At least get the guest's caches onto its disk. This fails only if the VM has
		// ended meanwhile or is frozen.
		_ = s.runTransition(s.life, func(ctx context.Context) error {
			s.syncGuest(ctx)
			return nil
		})
	}
	s.end(e)
}

// shutDown stops the services and asks the guest to power off, which ends the VM as e says.
// It reports whether the guest did so in time.
func (s *Supervisor) shutDown(timeout time.Duration, e ending) bool {
	// The idle limit must not suspend a guest that is shutting down.
	s.activity.begin()
	defer s.activity.end()
	s.shutdownAsked.Store(true)
	s.announceEnd()
	timeout += s.serviceStopTimeout()
	ctx, cancel := context.WithTimeout(s.life, timeout)
	defer cancel()
	if s.Ready(ctx) == nil && s.Resume(ctx) == nil {
		s.stopping.Store(&e)
		s.services.ShutDown()
		s.askToPowerOff(ctx)
	}
	<-ctx.Done()
	if s.life.Err() == nil {
		s.log.Warn(fmt.Sprintf("the guest did not shut down within %s", timeout))
	}
	return s.life.Err() != nil
}

// askToPowerOff asks the agent, and failing that presses the power button until ctx ends.
func (s *Supervisor) askToPowerOff(ctx context.Context) {
	if guest := s.agent.client(); guest != nil {
		call, cancel := context.WithTimeout(ctx, powerOffTimeout)
		defer cancel()
		if guest.Shutdown(call) == nil {
			return
		}
	}
	// A guest that is still booting misses the button, so press it again.
	for ctx.Err() == nil {
		_ = s.machine.PowerButton(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(powerOffTimeout):
		}
	}
}
