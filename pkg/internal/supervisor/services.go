package supervisor

import (
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/service"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A service is no use of the VM. Otherwise a VM that has one could never reach its idle limit.

// setUpServices makes the manager of the services, which carries on with those in memory. That
// is nil after a cold boot.
func (s *Supervisor) setUpServices(memory *vm.Memory) {
	options := service.Options{LogDir: s.logDir(), Report: s.noteServices, Timing: service.DefaultTiming()}
	if memory != nil {
		options.Saved = memory.Services
	}
	s.services = service.NewManager(s.life, options)
	s.applyServices()
}

// applyServices starts and stops services until they are those of the record. The guest must
// have been set up with that record, since a service gets its defaults from there.
func (s *Supervisor) applyServices() {
	record := s.record()
	if record.Role == store.Helper || record.Role == store.Spare {
		record.Config.Services = nil
	}
	s.services.Apply(record.Config)
}

func (s *Supervisor) noteServices(statuses []vm.ServiceStatus) {
	if s.life.Err() != nil {
		return
	}
	if err := s.update(func(r *store.Record) { r.Status.Services = statuses }); err != nil {
		s.log.Warn("could not record the state of the services", zap.Error(err))
	}
}

// serviceStopTimeout is how much longer a shutdown may take for the VM's services.
func (s *Supervisor) serviceStopTimeout() time.Duration {
	if len(s.record().Config.Services) == 0 {
		return 0
	}
	return service.DefaultTiming().StopTimeout()
}

// endServices deals with the services of a machine that has ended, or has never begun.
func (s *Supervisor) endServices(e *ending) {
	if s.services == nil {
		return
	}
	s.services.Wait(e.memory == nil)
	if e.memory != nil {
		// Output that was under way at the save has arrived since, and must not come again.
		e.memory.Services = s.services.Save()
	}
}
