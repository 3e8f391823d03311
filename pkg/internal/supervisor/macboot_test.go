package supervisor

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// bootingMac is a macOS whose address and desktop come some time after its agent.
type bootingMac struct {
	began                  time.Time
	address, desktop       time.Duration
	loginUser, hasPassword bool
	frozen                 bool
}

func (m bootingMac) Info(ctx context.Context) (wire.Info, error) {
	if m.frozen {
		<-ctx.Done()
		return wire.Info{}, ctx.Err()
	}
	info := wire.Info{Addresses: []netip.Addr{netip.MustParseAddr("fd00::2")}}
	if time.Since(m.began) >= m.address {
		info.Addresses = append(info.Addresses, netip.MustParseAddr("192.0.2.2"))
	}
	return info, nil
}

func (m bootingMac) Exec(ctx context.Context, command wire.Exec, _ agentclient.Stdio) (wire.Exit, error) {
	if m.frozen {
		<-ctx.Done()
		return wire.Exit{}, ctx.Err()
	}
	succeeds := map[string]bool{
		"test":     m.hasPassword,
		"defaults": m.loginUser,
		"pgrep":    time.Since(m.began) >= m.desktop,
	}
	if succeeds[command.Argv[0]] {
		return wire.Exit{}, nil
	}
	return wire.Exit{Code: 1}, nil
}

// The clock here is synctest's, so no time passes.
func TestTheWaitForAMacOSBoot(t *testing.T) {
	const second, never = time.Second, 1000 * time.Hour
	for name, c := range map[string]struct {
		guest   bootingMac
		offline bool
		stopAt  time.Duration
		waits   time.Duration
		notice  string
	}{
		"no login": {
			guest: bootingMac{address: 5 * second, desktop: never},
			waits: 5 * second,
		},
		"no network": {
			guest:   bootingMac{address: never},
			offline: true,
		},
		"a login": {
			guest: bootingMac{address: 5 * second, desktop: 30 * second, loginUser: true, hasPassword: true},
			waits: 30 * second,
		},
		"a login whose password is gone": {
			guest: bootingMac{desktop: never, loginUser: true},
		},
		"a login that was turned off": {
			guest: bootingMac{desktop: never, hasPassword: true},
		},
		"no lease": {
			guest: bootingMac{address: never},
			waits: macAddressTimeout, notice: "no IPv4 address",
		},
		"a login that fails": {
			guest: bootingMac{desktop: never, loginUser: true, hasPassword: true},
			waits: macDesktopTimeout, notice: "`mirage start vm --gui`",
		},
		"a shutdown meanwhile": {
			guest:  bootingMac{desktop: never, loginUser: true, hasPassword: true},
			stopAt: 3 * second, waits: 3 * second,
		},
		"a frozen guest": {
			guest: bootingMac{frozen: true},
			waits: macAddressTimeout + time.Minute, notice: "no IPv4 address",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.guest.began = time.Now()
				boot := macBoot{guest: c.guest, name: "vm", online: !c.offline}
				boot.abandoned = func() bool { return c.stopAt > 0 && time.Since(c.guest.began) >= c.stopAt }
				notices := strings.Join(boot.await(t.Context()), " ")
				if waited := time.Since(c.guest.began); waited != c.waits {
					t.Errorf("waited %s, want %s", waited, c.waits)
				}
				if !strings.Contains(notices, c.notice) || c.notice == "" && notices != "" {
					t.Errorf("the notices are %q, want %q", notices, c.notice)
				}
			})
		})
	}
}
