package supervisor

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// Serve is the whole life of a process that control.Spawn has started.
func Serve(driver hypervisor.Driver) error {
	// Caught rather than ignored, since a child would inherit an ignored signal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)

	claim := control.InheritedClaim()
	home, err := store.Locate()
	if err != nil {
		return err
	}
	// The home may be moved while the VM runs.
	home, err = home.Enter()
	if err != nil {
		return err
	}
	s := New(driver, home, claim)
	go func() {
		<-terminated
		s.Terminate()
	}()
	control.Serve(s, s.Done())
	return nil
}
