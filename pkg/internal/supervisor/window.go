package supervisor

import (
	"context"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// showWindow opens the window of `start --gui`, where the driver has one. Closing
// it shuts the guest down, since a process cannot open another.
func (s *Supervisor) showWindow() {
	windower, ok := s.machine.(hypervisor.WindowShower)
	if !ok || !s.launch.GUI {
		return
	}
	closed, err := windower.ShowWindow(s.record().Name)
	if err != nil {
		s.log.Warn("no window", zap.Error(err))
		return
	}
	if err := s.update(func(r *store.Record) { r.Status.Window = true }); err != nil {
		s.log.Warn("no window", zap.Error(err))
	}
	go func() {
		<-closed
		_, _ = s.Stop(context.Background(), false)
	}()
}
