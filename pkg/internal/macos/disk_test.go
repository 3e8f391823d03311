//go:build linux

package macos

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/macos/codesign"
	"github.com/mirage/mirage/pkg/internal/macos/codesign/codesigntest"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func TestBakeAgent(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	m := newMac(t)
	m.Set("busy")
	m.must(InstallAgentOnDisk(t.Context(), m.disk, m.agent("a first, longer agent"), Sudo{}))
	m.Unset("owned-by-root")
	m.must(InstallAgentOnDisk(t.Context(), m.disk, m.agent("a second"), Sudo{}))

	m.hasFile("/usr/local/libexec/mirage-guest", 0o755, "a second")
	m.hasFile("/usr/local/libexec", os.ModeDir|0o755, "")
	m.hasFile("/private/var/db/.AppleSetupDone", 0o644, "")
	m.hasFile("/Library/User Template/.skipbuddy", 0o644, "")
	m.hasDaemon()
	const owned = "/usr/local/libexec\n/usr/local/libexec/mirage-guest\n" +
		"/Library/LaunchDaemons/org.mirage.guest.plist\n" +
		"/private/var/db/.AppleSetupDone\n/Library/User Template/.skipbuddy\n"
	if got := m.Read("owned-by-root"); got != owned {
		t.Errorf("root was given\n%s", got)
	}
}

func TestSudoAsksOnlyAPerson(t *testing.T) {
	m := newMac(t)
	m.Set("nosudo")
	err := InstallAgentOnDisk(t.Context(), m.disk, m.agent(""), Sudo{ManualCommand: "mirage prep base"})
	m.expect(err, api.CodeDenied, "`mirage prep base` in a terminal")
	m.must(InstallAgentOnDisk(t.Context(), m.disk, m.agent(""), Sudo{Prompt: true}))
}

func TestVolumesThatCannotBeEdited(t *testing.T) {
	m := newMac(t)
	m.Set("noowners")
	m.expect(InstallAgentOnDisk(t.Context(), m.disk, m.agent(""), Sudo{}), api.CodeInternal, "without owners")
	m.Set("nomount")
	m.expect(InstallAgentOnDisk(t.Context(), m.disk, m.agent(""), Sudo{}),
		api.CodeDenied, "`mount -t apfs -o nobrowse,noowners /dev/disk6s5 /")
	m.Set("locked")
	m.expect(InstallAgentOnDisk(t.Context(), m.disk, m.agent(""), Sudo{}), api.CodeUnsupported, "FileVault")
}

func TestLinksInAGuestAreNotFollowed(t *testing.T) {
	for _, link := range []string{"usr/local", "usr/local/libexec", "Library/LaunchDaemons/org.mirage.guest.plist"} {
		m, outside := newMac(t), t.TempDir()
		m.must(os.RemoveAll(m.inGuest(link)))
		m.must(os.Symlink(outside, m.inGuest(link)))
		m.expect(InstallAgentOnDisk(t.Context(), m.disk, m.agent(""), Sudo{}), api.CodeCorrupt, "a link")
		if written, _ := os.ReadDir(outside); len(written) > 0 || strings.Contains(m.Read("calls"), "sudo") {
			t.Errorf("with a link at %s, wrote %v and ran\n%s", link, written, m.Read("calls"))
		}
	}
}

func TestGrantPrivacy(t *testing.T) {
	m, agent := newMac(t), codesigntest.Program(t)
	database := m.inGuest(framework.PrivacyDatabase)
	before, err := os.Stat(database)
	m.must(err)
	for range 2 {
		m.must(GrantPrivacy(t.Context(), m.disk, agent))
	}
	signature, err := codesign.Read(agent)
	m.must(err)
	want := "kTCCServiceCamera|com.example|0|2|2||0"
	services := []string{"Accessibility", "AppleEvents", "PostEvent", "ScreenCapture", "SystemPolicyAllFiles"}
	requirement := fmt.Sprintf("FADE0C0000000028000000010000000800000014%X", signature.Hash)
	for _, service := range services {
		want += fmt.Sprintf("\nkTCCService%s|/usr/local/libexec/mirage-guest|1|2|4|%s|1", service, requirement)
	}
	const query = "SELECT service, client, client_type, auth_value, auth_reason, hex(csreq), " +
		"last_reminded > 0 FROM access ORDER BY client DESC, service"
	got := m.output("sqlite3", database, query)
	after, _ := os.Stat(database)
	if got != want || !os.SameFile(before, after) || strings.Contains(m.Read("calls"), "sudo") {
		t.Errorf("the database, which must be changed in place and without sudo, holds\n%s\nwant\n%s", got, want)
	}

	m.output("sqlite3", database, "ALTER TABLE access DROP COLUMN last_reminded")
	m.must(GrantPrivacy(t.Context(), m.disk, agent))
	m.must(os.Remove(database))
	m.expect(GrantPrivacy(t.Context(), m.disk, agent), api.CodeUnsupported, "no privacy database")
	if made, _ := os.ReadDir(filepath.Dir(database)); len(made) > 0 {
		t.Errorf("left %v", made)
	}
}

func FuzzToolOutput(f *testing.F) {
	f.Add([]byte(`<plist><dict><key>system-entities</key><array>` +
		`<dict><key>dev-entry</key><string>/dev/disk4</string></dict></array></dict></plist>`))
	f.Add([]byte(`<plist><dict><key>Containers</key><array>` +
		`<dict><key>PhysicalStores</key><array/></dict></array></dict></plist>`))
	f.Fuzz(func(t *testing.T, output []byte) {
		if devices, err := attachedDevices(output); err == nil && len(devices) == 0 {
			t.Error("no device, and no error")
		}
		if volume, err := findDataVolume(output, nil); err == nil {
			t.Errorf("found %s on no device", volume)
		}
	})
}
