package supervisor

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// runTransition runs one change of a ready machine, such as a pause or a save. Changes run
// one at a time.
//
// A change that has begun runs to its end even if ctx does, since a front that dies must not
// leave the machine half-way. If the hypervisor freezes, the caller gets an error and the
// change goes on waiting. No change begins while the hypervisor is frozen.
func (s *Supervisor) runTransition(ctx context.Context, change func(context.Context) error) error {
	if err := s.Ready(ctx); err != nil {
		return err
	}
	return s.hypervisorHealth.Wait(func(waiting context.Context) error {
		s.activity.begin()
		defer s.activity.end()
		s.transition.Lock()
		defer s.transition.Unlock()
		s.pingHypervisor()
		if err := s.checkAlive(); err != nil {
			return err
		}
		if waiting.Err() != nil {
			return context.Cause(waiting)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx) // the caller has been told that it failed
		}
		return change(s.life)
	})
}

// machineAs returns the machine as one of the optional driver interfaces. verb names the
// feature in the error for a driver that lacks it.
func machineAs[T any](s *Supervisor, verb string) (T, error) {
	machine, ok := s.machine.(T)
	if !ok {
		return machine, errdefs.New(api.CodeUnsupported,
			"%s cannot %s this machine", s.driverInfo.Driver, verb)
	}
	return machine, nil
}
