package supervisor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// macOS starts the agent early in its boot. Its address comes later, and its desktop about
// half a minute later. A command, or a template, that did not wait would find neither.

const (
	macAddressTimeout   = 30 * time.Second
	macDesktopTimeout   = 2 * time.Minute
	macBootPollInterval = 250 * time.Millisecond
)

// awaitMacBoot waits for the rest of a macOS guest's cold boot. What does not come in time
// is only a notice. It fails if the session ends meanwhile, as when the guest restarts.
func (s *Supervisor) awaitMacBoot(session *agentclient.Session) error {
	record := s.record()
	if !record.Config.System().BootsPastAgent || record.Status.Restored || s.isReady() {
		return nil
	}
	ctx, cancel := context.WithCancelCause(s.life)
	defer cancel(nil)
	go func() {
		select {
		case <-session.Done():
			cancel(wire.ErrBroken)
		case <-ctx.Done():
		}
	}()
	boot := macBoot{
		guest:     agentclient.New(session.Open),
		name:      record.Name,
		online:    s.uplink.bridge != "" || s.uplink.gate.Policy().Online(),
		abandoned: s.shutdownAsked.Load,
	}
	notices := boot.await(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, notice := range notices {
		s.notify(notice)
	}
	return nil
}

// bootingGuest is the part of agentclient.Client that macBoot uses.
type bootingGuest interface {
	Info(context.Context) (wire.Info, error)
	Exec(context.Context, wire.Exec, agentclient.Stdio) (wire.Exit, error)
}

// macBoot watches one boot of macOS.
type macBoot struct {
	guest bootingGuest
	name  string
	// online says that the guest has a network that is worth the wait.
	online bool
	// abandoned ends the wait early when a shutdown is wanted. The shutdown begins only once
	// the guest is ready, and must not spend its time limit on this wait.
	abandoned func() bool
}

// await returns a notice for each thing that it has given up on.
func (b macBoot) await(ctx context.Context) (notices []string) {
	if b.online && !b.pollUntil(ctx, macAddressTimeout, b.hasAddress) {
		notices = append(notices, fmt.Sprintf(
			"The guest got no IPv4 address within %s, so its network may not work yet.",
			macAddressTimeout))
	}
	if b.logsInByItself(ctx) && !b.pollUntil(ctx, macDesktopTimeout, b.hasDesktop) {
		notices = append(notices, fmt.Sprintf(
			"The guest is set to log in by itself, but showed no desktop within %s. "+
				"To see why, start it with `mirage start %s --gui` (vm_start).", macDesktopTimeout, b.name))
	}
	return notices
}

func (b macBoot) hasAddress(ctx context.Context) bool {
	info, err := b.guest.Info(ctx)
	return err == nil && slices.ContainsFunc(info.Addresses, netip.Addr.Is4)
}

// logsInByItself looks for both the user and the password, since a push removes the latter.
func (b macBoot) logsInByItself(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	const loginSettings = "/Library/Preferences/com.apple.loginwindow"
	return b.succeeds(ctx, "test", "-e", "/private/etc/kcpassword") &&
		b.succeeds(ctx, "defaults", "read", loginSettings, "autoLoginUser")
}

// hasDesktop looks for the Dock. The owner of the console would not do, because it changes
// as soon as a login begins.
func (b macBoot) hasDesktop(ctx context.Context) bool {
	return b.succeeds(ctx, "pgrep", "-x", "Dock")
}

func (b macBoot) succeeds(ctx context.Context, argv ...string) bool {
	exit, err := b.guest.Exec(ctx, wire.Exec{Argv: argv, User: "root", Dir: "/"}, agentclient.Stdio{})
	return err == nil && exit.Code == 0
}

// pollUntil reports whether the wait was over within the timeout.
func (b macBoot) pollUntil(
	ctx context.Context, timeout time.Duration, done func(context.Context) bool,
) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for !b.abandoned() && !done(ctx) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(macBootPollInterval):
		}
	}
	return true
}
