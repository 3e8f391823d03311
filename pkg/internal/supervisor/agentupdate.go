package supervisor

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/internal/image/kernel"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A Linux guest gets the current agent whenever it boots. A failure is only a notice, since
// the guest still works with the agent that it has. The front updates a macOS guest.

// agentExitTimeout is how long an agent that has been replaced may take to end.
const agentExitTimeout = 30 * time.Second

var errAgentReplaced = errors.New("the agent is giving way to a newer one")

// currentAgent returns the path of the agent that came with this supervisor.
func currentAgent(config vm.Config) (string, error) {
	if path := os.Getenv(control.AgentVariable); path != "" {
		return path, nil
	}
	return programs.Guest(config.OS, config.Arch)
}

func keptAgentNotice(cause error) string {
	return "The guest keeps the agent that it had, " +
		"because the current one could not be put in: " + cause.Error() + "."
}

// renewInitrd gives the current agent to a guest that is about to boot Mirage's kernel.
func (s *Supervisor) renewInitrd() error {
	record := s.record()
	if record.Config.Boot != vm.BootKernel || record.Files.Initrd == "" {
		return nil
	}
	agent, err := currentAgent(record.Config)
	if err != nil {
		return err
	}
	initrd := s.path(record.Files.Initrd)
	if isCurrent, err := kernel.HasAgent(initrd, agent); err != nil || isCurrent {
		return err
	}
	// Without boot files in the home there is just nothing to share.
	shared, _ := s.home.Kernels().Get(string(record.Config.Arch))
	name, err := kernel.ReplaceAgent(initrd, agent, s.launch.Dir, shared.Dir)
	if err != nil {
		return err
	}
	s.log.Info("the initramfs has the current agent now")
	return s.update(func(r *store.Record) { r.Files.Initrd = name })
}

// serviceAgent is what stayConnected knows of an agent that is a service on the guest's own disk.
type serviceAgent struct {
	// handled says that it has been found current, or that a replacement has been tried.
	handled bool
	// restoredUptime is the guest's uptime when it came back from a saved memory.
	restoredUptime time.Duration
}

// renewService gives the current agent to a system that has just booted by itself, before any
// command runs in it. It returns errAgentReplaced when the session is over for that reason.
func (s *Supervisor) renewService(session *agentclient.Session, known *serviceAgent) error {
	record := s.record()
	if known.handled || record.Config.Boot != vm.BootEFI {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.life, 2*setUpTimeout)
	defer cancel()
	guest := agentclient.New(session.Open)
	if record.Status.Restored && !known.hasRebooted(ctx, guest) {
		return nil
	}
	known.handled = true

	restarting, err := s.replaceService(ctx, guest)
	if err != nil {
		s.notify(keptAgentNotice(err))
	}
	if !restarting {
		return nil
	}
	select {
	case <-session.Done():
	case <-ctx.Done():
	case <-time.After(agentExitTimeout):
	}
	return errAgentReplaced
}

// hasRebooted reports whether a restored guest has booted since. Until then its agent
// must not be replaced, because it may be running commands from the saved memory.
func (a *serviceAgent) hasRebooted(ctx context.Context, guest *agentclient.Client) bool {
	info, err := guest.Info(ctx)
	if err != nil {
		return false
	}
	if a.restoredUptime == 0 {
		a.restoredUptime = info.Uptime
	}
	return info.Uptime < a.restoredUptime
}

// replaceService installs the current agent, unless the guest has it already.
func (s *Supervisor) replaceService(
	ctx context.Context, guest *agentclient.Client,
) (restarting bool, err error) {
	agent, err := currentAgent(s.record().Config)
	if err != nil {
		return false, err
	}
	if isCurrent, err := guest.IsBuildOf(ctx, agent); err != nil || isCurrent {
		return false, err
	}
	restarting, err = provision.Update(ctx, guest, agent)
	if err == nil && !restarting {
		s.notify("The current agent is on the guest's disk now. " +
			"Mirage did not make its service, so it runs from the next boot on.")
	}
	return restarting, err
}
