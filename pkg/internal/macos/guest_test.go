//go:build linux

package macos

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestFirstBoot(t *testing.T) {
	m := newMac(t)
	m.Set("volume/too-early")
	guest := m.guest()
	for range 2 {
		m.must(guest.EnsureAccount(t.Context(), admin))
		m.must(guest.InstallAgent(t.Context(), m.agent("the agent")))
	}
	m.hasFile("/usr/local/libexec/mirage-guest", 0o755, "the agent")
	m.hasDaemon()
	calls := m.Read("volume/calls")
	if m.Read("volume/Users/admin/password") != admin.Password || strings.Contains(calls, admin.Password) {
		t.Errorf("the password must travel on stdin alone:\n%s", calls)
	}
	if strings.Count(calls, "sysadminctl -addUser admin -fullName admin -admin") != 2 {
		t.Errorf("want one try that came too early, and one that worked:\n%s", calls)
	}
}

func TestAutologin(t *testing.T) {
	m := newMac(t)
	guest := m.guest()
	m.must(guest.EnsureAccount(t.Context(), admin))
	const loginWindow = "/Library/Preferences/com.apple.loginwindow.plist"
	m.output("python3", "-c", `import plistlib, sys, datetime
plistlib.dump({"Kept": [b"<&>", 1.5, -7, datetime.datetime(2020, 1, 2), "é <x>"], "autoLoginUserScreenLocked": True,
	"AccountInfo": {"FirstLogins": {"admin": 1}, "MaximumUsers": 1}}, open(sys.argv[1], "wb"))`, m.inGuest(loginWindow))
	for range 2 {
		m.must(guest.EnableAutologin(t.Context(), admin))
		m.must(guest.FinishAutologin(t.Context(), admin))
	}

	m.hasPlist(loginWindow,
		"autoLoginUser='admin'", "autoLoginUserScreenLocked=False", "AccountInfo={'MaximumUsers': 1}",
		"Kept=[b'<&>', 1.5, -7, datetime.datetime(2020, 1, 2, 0, 0), 'é <x>']")
	const library = "/Users/admin/Library/"
	m.hasPlist(library+"Preferences/com.apple.SetupAssistant.plist",
		"DidSeeCloudSetup=True", "LastSeenCloudProductVersion='26.3.1'", "LastSeenBuddyBuildVersion='25D2128'")
	m.hasPlist(library+"Preferences/com.apple.screensaver.plist", "idleTime=0")
	m.hasPlist(library+"Group Containers/group.com.apple.replayd/ScreenCaptureApprovals.plist",
		"/usr/local/libexec/mirage-guest=datetime.datetime(2999, 1, 1, 0, 0)")
	m.hasFile("/private/etc/kcpassword", 0o600, string(kcpassword(admin.Password)))
	for _, call := range []string{
		"pmset -a sleep 0 disksleep 0 displaysleep 0",
		"sysadminctl -screenLock off -password -",
	} {
		if !strings.Contains(m.Read("volume/calls"), call) {
			t.Errorf("never ran %s", call)
		}
	}

	m.must(os.WriteFile(m.inGuest(loginWindow), []byte("bplist00"), 0o600))
	m.expect(guest.EnableAutologin(t.Context(), admin), api.CodeCorrupt, "not an XML property list")
}

func TestKcpassword(t *testing.T) {
	if got := hex.EncodeToString(kcpassword("admin")); got != "1ced3f4abcbcddeaa3b91f7d" {
		t.Errorf("admin became %s", got)
	}
	key := bytes.Repeat(kcpassword("")[:11], 8)
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`[ -~]{0,60}`).Draw(t, "password")
		plain := kcpassword(password)
		for i := range plain {
			plain[i] ^= key[i]
		}
		if read, _, ended := strings.Cut(string(plain), "\x00"); read != password || !ended || len(plain)%12 != 0 {
			t.Fatalf("reads back as %q", plain)
		}
	})
}

func TestEndlessOutputIsRefused(t *testing.T) {
	chatty := Guest(func(_ context.Context, command Command) (int, error) {
		for {
			if _, err := io.WriteString(command.Stdout, strings.Repeat("y\n", 4096)); err != nil {
				return 0, err
			}
		}
	})
	if err := chatty.StayAwake(t.Context()); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("got %v", err)
	}
}
