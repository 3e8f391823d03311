//go:build linux

package macos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/macos/codesign"
	"github.com/mirage/mirage/pkg/internal/macos/codesign/codesigntest"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

const preferencesFolder = "/Users/admin/Library/Preferences/"

func TestAutologinHidesTheFirstLoginScreens(t *testing.T) {
	m := newMac(t)
	m.must(m.guest().EnableAutologin(t.Context(), admin))
	m.hasPlist(preferencesFolder+"com.apple.SetupAssistant.plist",
		"DidSeeSetupSequence=True",
		"SkipExpressSettingsUpdating=True",
		"SkipFirstLoginOptimization=True",
		"MiniBuddyShouldLaunchToResumeSetup=False",
		"LastSeenAgeRangeSelectionProductVersion='26.3.1'",
		"LastSeenDiagnosticsProductVersion='26.3.1'")
	m.hasPlist("/Library/Preferences/com.apple.SoftwareUpdate.plist", "AutomaticDownload=False")
	m.hasPlist("/Library/Application Support/CrashReporter/DiagnosticMessagesHistory.plist", "AutoSubmit=False")
}

func TestAutologinDoesWithoutAProtectedCrashReporter(t *testing.T) {
	m := newMac(t)
	m.Set("volume/protected")
	m.must(m.guest().EnableAutologin(t.Context(), admin))
	if _, err := os.Stat(m.inGuest("Library/Application Support/CrashReporter")); err == nil {
		t.Error("the stand-in did not protect the crash reporter")
	}
}

func TestAutologinTurnsOffTheScreenSaverOfThisHost(t *testing.T) {
	m := newMac(t)
	m.must(m.guest().EnableAutologin(t.Context(), admin))
	m.hasPlist(preferencesFolder+"ByHost/com.apple.screensaver.this-host.plist", "idleTime=0")
}

// hasAppleEvents checks that the administrator lets this agent control System Events.
func (m mac) hasAppleEvents(agent string) {
	m.Helper()
	signature, err := codesign.Read(agent)
	m.must(err)
	got := m.output("sqlite3", m.inGuest(framework.UserPrivacyDatabase), `
		SELECT service, auth_value, indirect_object_identifier_type, indirect_object_identifier, hex(csreq)
		FROM access WHERE client = '/usr/local/libexec/mirage-guest'`)
	want := fmt.Sprintf("kTCCServiceAppleEvents|2|0|com.apple.systemevents|%X", signature.Requirement())
	if got != want {
		m.Errorf("the user's grants are %q, want %q", got, want)
	}
}

func TestAppleEventsAreGrantedOnceTheFirstLoginHasMadeTheDatabase(t *testing.T) {
	m, agent := newMac(t), codesigntest.Program(t)
	m.must(m.guest().EnsureAccount(t.Context(), admin))
	m.must(GrantPrivacy(t.Context(), m.disk, agent))
	m.must(m.guest().EnableAutologin(t.Context(), admin))
	synctest.Test(t, func(t *testing.T) {
		// The database comes a little after the desktop.
		slow := Guest(func(ctx context.Context, command Command) (int, error) {
			status, err := m.guest()(ctx, command)
			if command.Argv[0] == "sqlite3" && status != 0 {
				m.LogIn()
			}
			return status, err
		})
		m.must(slow.FinishAutologin(t.Context(), admin))
	})
	m.hasAppleEvents(agent)
}

// macOS 27 keeps the user's database elsewhere.
func TestAutologinDoesWithoutTheUsersDatabase(t *testing.T) {
	m := newMac(t)
	m.must(m.guest().EnsureAccount(t.Context(), admin))
	m.must(GrantPrivacy(t.Context(), m.disk, codesigntest.Program(t)))
	m.must(m.guest().EnableAutologin(t.Context(), admin))
	database := m.inGuest(framework.UserPrivacyDatabase)
	m.must(os.MkdirAll(filepath.Dir(database), 0o755))
	synctest.Test(t, func(t *testing.T) {
		m.must(m.guest().FinishAutologin(t.Context(), admin))
	})
	if _, err := os.Stat(database); err == nil {
		t.Error("root made an empty database in the user's folder")
	}
}

func TestANewAgentGetsAppleEventsToo(t *testing.T) {
	m, agent := newMac(t), codesigntest.Program(t)
	m.must(InstallAgentOnDisk(t.Context(), m.disk, m.agent("the old agent"), Sudo{}))
	m.LogIn()
	m.must(UpdateAgent(t.Context(), m.disk, agent))
	m.hasAppleEvents(agent)

	// What a user did to their own database does not keep the guest from booting.
	m.must(os.WriteFile(m.inGuest(framework.UserPrivacyDatabase), []byte("not a database"), 0o600))
	m.must(UpdateAgent(t.Context(), m.disk, agent))
}

func TestProvisioningIsAwaited(t *testing.T) {
	m := newMac(t)
	synctest.Test(t, func(t *testing.T) {
		m.expect(m.guest().AwaitProvisioning(t.Context()), api.CodeTimeout, "did not finish")

		m.Unset("volume/calls")
		m.Set("volume/provisioning")
		m.must(m.guest().AwaitProvisioning(t.Context()))
	})
	if calls := m.Read("volume/calls"); strings.Count(calls, ".AppleSetupDone") != 2 {
		t.Errorf("want one look that came too early, and one that found the marker:\n%s", calls)
	}
}
