package supervisor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// mounts holds the host folders that are being served to the agent.
type mounts struct {
	// gate admits the requests of all of them.
	gate fileserver.Gate
	hold mountHold

	mu sync.Mutex
	// latest has the last server of each guest path, which may have ended.
	latest map[string]*servedMount
}

// servedMount is a server on one stream.
type servedMount struct {
	mountPlan
	// journal is handed on to the next server of the same guest path.
	journal *fileserver.Journal
	// serving ends when the server takes no more requests, and stop ends it.
	serving context.Context
	stop    context.CancelFunc
	// finished is closed when its last request has been carried out.
	finished chan struct{}
}

// active returns the mounts that are being served, by their guest paths.
func (m *mounts) active() map[string]*servedMount {
	m.mu.Lock()
	defer m.mu.Unlock()
	active := maps.Clone(m.latest)
	maps.DeleteFunc(active, func(_ string, served *servedMount) bool {
		return served.serving.Err() != nil
	})
	return active
}

// allBut returns the mounts that are being served and are not in keep.
func (m *mounts) allBut(keep []mountPlan) map[string]*servedMount {
	others := m.active()
	maps.DeleteFunc(others, func(_ string, served *servedMount) bool {
		return slices.ContainsFunc(keep, served.equal)
	})
	return others
}

// withdraw stops serving all but the mounts in keep. It needs nothing of the guest.
func (m *mounts) withdraw(keep []mountPlan) {
	for _, served := range m.allBut(keep) {
		served.stop()
	}
}

func (m *mounts) serves(plan mountPlan) bool {
	served := m.active()[plan.Guest]
	return served != nil && served.equal(plan)
}

// takeOver ends the last server of a guest path, and returns its complete journal.
func (m *mounts) takeOver(ctx context.Context, dir string) (*fileserver.Journal, error) {
	m.mu.Lock()
	previous := m.latest[dir]
	m.mu.Unlock()
	if previous == nil {
		return &fileserver.Journal{}, nil
	}
	previous.stop()
	select {
	case <-previous.finished:
		return previous.journal, nil
	case <-ctx.Done():
		return nil, errdefs.New(api.CodeTimeout,
			"the host is still busy with a request for the mount at %s", dir)
	}
}

// serveMount gives a mount a new server. ctx bounds only the beginning.
func (s *Supervisor) serveMount(
	ctx context.Context, guest *agentclient.Client, plan mountPlan,
) error {
	mount, err := plan.withSharedHiding()
	if err != nil {
		return err
	}
	journal, err := s.mounts.takeOver(ctx, mount.Guest)
	if err != nil {
		return err
	}
	server, err := fileserver.New(mount, fileserver.Options{
		LockDir:  s.home.LockDir(),
		Ledger:   credential.Ledger(s.home.LedgerDir()),
		Refusals: s.mountLog,
		Gate:     &s.mounts.gate,
		Journal:  journal,

		ReadOnlyPaths: plan.readOnlyPaths(),
	})
	if err != nil {
		return err
	}
	stream, err := guest.Mount(ctx, plan.Mount, journal.Outcomes())
	if err != nil {
		server.Close()
		return err
	}
	served := &servedMount{mountPlan: plan, journal: journal, finished: make(chan struct{})}
	served.serving, served.stop = context.WithCancel(s.life)
	context.AfterFunc(served.serving, func() { _ = stream.Close() })
	s.mounts.add(served)
	s.log.Info("mounted",
		zap.String("host", mount.Host),
		zap.String("guest", mount.Guest),
		zap.Bool("read_only", mount.ReadOnly),
		zap.Strings("hide", mount.Hide))
	go func() {
		defer close(served.finished)
		err := server.Serve(served.serving, stream)
		served.stop()
		server.Close()
		s.log.Info("no longer serving a mount",
			zap.String("guest", mount.Guest), zap.NamedError("cause", err))
	}()
	return nil
}

func (m *mounts) add(served *servedMount) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latest == nil {
		m.latest = map[string]*servedMount{}
	}
	// A new session and a reconfiguration can mount the same path at once.
	if other := m.latest[served.Guest]; other != nil {
		other.stop()
	}
	m.latest[served.Guest] = served
}

// checkMounts repeats the front's check, since folders change between starts.
func (s *Supervisor) checkMounts() error {
	config := s.record().Config
	if len(config.GuestPaths()) == 0 {
		return nil
	}
	return fileserver.Check(config, s.home.PrivateDirs())
}

// shares returns the mounts that the hypervisor serves: those of a guest without FUSE.
func shares(config vm.Config) []vm.Mount {
	if config.System().MountsAreDevices {
		return config.Mounts
	}
	return nil
}

// mountAll mounts what the record names and the guest lacks.
func (s *Supervisor) mountAll(ctx context.Context, guest *agentclient.Client) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	config := s.record().Config
	paths := config.GuestPaths()
	if len(paths) == 0 {
		return nil
	}
	if config.System().MountsAreDevices {
		return mountShares(ctx, guest, config.Mounts)
	}
	if err := s.checkAgentArranges(ctx, guest, config); err != nil {
		return err
	}

	var failures []error
	var failed []string
	for _, path := range paths {
		// The way through a mount that has failed would block.
		if slices.ContainsFunc(failed, func(outer string) bool { return vm.GuestBelow(path, outer) }) {
			continue
		}
		if err := s.mountAt(ctx, guest, config, path); err != nil {
			failures = append(failures, err)
			failed = append(failed, path)
		}
	}
	err := guest.ArrangeMounts(ctx, slices.Collect(maps.Keys(s.mounts.active())))
	// An agent that lacks the call has no mount inside another.
	if !errdefs.Is(err, api.CodeUnsupported) {
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// mountAt mounts what config has at one guest path.
func (s *Supervisor) mountAt(
	ctx context.Context, guest *agentclient.Client, config vm.Config, path string,
) error {
	for _, plan := range planMounts(config.Mounts) {
		if plan.Guest != path {
			continue
		}
		if s.mounts.serves(plan) {
			return nil
		}
		return s.serveMount(ctx, guest, plan)
	}
	for _, volume := range config.Volumes {
		if volume.Guest == path {
			return s.mountVolume(ctx, guest, volume)
		}
	}
	return guest.MountLocalDir(ctx, path)
}

// checkAgentArranges refuses what the agent in an older saved memory would get wrong silently.
func (s *Supervisor) checkAgentArranges(
	ctx context.Context, guest *agentclient.Client, config vm.Config,
) error {
	paths := config.GuestPaths()
	isInner := func(path string) bool {
		return slices.ContainsFunc(paths, func(outer string) bool { return vm.GuestBelow(path, outer) })
	}
	hasFile := slices.ContainsFunc(config.Mounts, func(mount vm.Mount) bool { return mount.IsFile })
	if !hasFile && len(config.LocalDirs) == 0 && !slices.ContainsFunc(paths, isInner) {
		return nil
	}
	// Only the answer matters. Any other failure comes again from the last call of mountAll.
	if err := guest.ArrangeMounts(ctx, nil); !errdefs.Is(err, api.CodeUnsupported) {
		return nil
	}
	name := s.record().Name
	err := errdefs.New(api.CodeUnsupported, "the agent in the memory of %s is too old for "+
		"a mount of a single file, a local folder, or one mount inside another", name)
	if s.isReady() {
		return err.WithHint("Boot it with the new agent first: `mirage restart %s` (vm_restart).", name)
	}
	return err.WithHint("Leave that mount out, or drop it with `mirage set %s --unmount GUEST` "+
		"(vm_configure). Add it again after a boot, which brings the new agent.", name)
}

// mountOnConnect gives a new session its mounts. If one fails during the start, the start
// fails. After a reboot of the guest it is only logged, so that commands can still run.
func (s *Supervisor) mountOnConnect(guest *agentclient.Client) error {
	s.mounts.withdraw(nil)
	err := s.mountAll(s.life, guest)
	if err == nil || errors.Is(err, wire.ErrBroken) {
		return err
	}
	if s.isReady() {
		s.log.Warn("a mount failed", zap.Error(err))
		return nil
	}
	s.failStart(err)
	return err
}

// remount applies a changed list of mounts to a running guest.
func (s *Supervisor) remount(ctx context.Context) error {
	if guest := s.agent.client(); guest != nil && !s.paused() {
		return s.mountAll(ctx, guest)
	}
	return nil
}

func mountShares(ctx context.Context, guest *agentclient.Client, shares []vm.Mount) error {
	var failures []error
	for i, mount := range shares {
		failures = append(failures, mountShare(ctx, guest, hypervisor.ShareTag(i), mount.Guest))
	}
	return errors.Join(failures...)
}

// mountShare mounts a virtiofs device in a macOS guest, unless a restored one
// has it mounted already.
func mountShare(ctx context.Context, guest *agentclient.Client, tag, dir string) error {
	const script = `mkdir -p "$2" && ` +
		`{ /sbin/mount | grep -qF " on $(cd "$2" && pwd -P) (" || /sbin/mount_virtiofs "$1" "$2"; }`
	command := wire.Exec{
		Argv:    []string{"/bin/sh", "-c", script, "sh", tag, dir},
		User:    "0",
		Timeout: time.Minute,
	}
	exit, err := guest.Exec(ctx, command, agentclient.Stdio{})
	if err != nil {
		return err
	}
	if exit.Code != 0 {
		return errdefs.New(api.CodeInvalidArgument,
			"the guest cannot mount a folder at %s (exit status %d)", dir, exit.Code).
			WithHint("The root of macOS is read-only. Mount under /Volumes, /Users or /opt.")
	}
	return nil
}
