//go:build linux || mac

package macos_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/macos/codesign"
	"github.com/mirage/mirage/pkg/internal/macos/codesign/codesigntest"
	"github.com/mirage/mirage/tests/rig"
)

// Paths on a guest's data volume.
const (
	agentOnVolume  = "usr/local/libexec/mirage-guest"
	daemonOnVolume = "Library/LaunchDaemons/org.mirage.guest.plist"
	grantsOnVolume = "Library/Application Support/com.apple.TCC/TCC.db"
)

// TestPrepOfADataVolume makes each of prep's edits, and reads it back by other means.
// On a Mac the disk is a real APFS image, and on Linux it is the stand-in's folder.
func TestPrepOfADataVolume(t *testing.T) {
	agent := codesigntest.Program(t)
	firstAgent := filepath.Join(t.TempDir(), "first")
	rig.Must(t, os.WriteFile(firstAgent, []byte("an earlier agent"), 0o600))
	diskWithAgent := func(t *testing.T) guestDisk {
		disk := newGuestDisk(t, bootedOnce(t))
		rig.Must(t, macos.InstallAgentOnDisk(t.Context(), disk.path, firstAgent, macos.Sudo{}))
		return disk
	}

	t.Run("the agent is put in for root", func(t *testing.T) {
		disk := diskWithAgent(t)
		dir := disk.mount(t)
		sameContent(t, filepath.Join(dir, agentOnVolume), firstAgent)
		for name, mode := range map[string]fs.FileMode{
			agentOnVolume:                    0o755,
			daemonOnVolume:                   0o644,
			"private/var/db/.AppleSetupDone": 0o644,
		} {
			info, err := os.Stat(filepath.Join(dir, name))
			rig.Must(t, err)
			rig.Equal(t, "the mode of "+name, info.Mode(), mode)
			rig.Equal(t, "root owns "+name, disk.isRoots(t, dir, name), true)
		}
	})

	t.Run("the grants name the agent", func(t *testing.T) {
		disk := diskWithAgent(t)
		rig.Must(t, macos.GrantPrivacy(t.Context(), disk.path, agent))
		expectGrant(t, disk.mount(t), agent)
	})

	t.Run("an update stays root's", func(t *testing.T) {
		disk := diskWithAgent(t)
		rig.Must(t, macos.UpdateAgent(t.Context(), disk.path, agent))
		dir := disk.mount(t)
		sameContent(t, filepath.Join(dir, agentOnVolume), agent)
		rig.Equal(t, "root owns the agent", disk.isRoots(t, dir, agentOnVolume), true)
		expectGrant(t, dir, agent)
		askTheSystem(t, dir)
	})
}

// bootedOnce returns a folder with what prep finds on a data volume.
func bootedOnce(t *testing.T) string {
	dir := t.TempDir()
	for _, folder := range []string{
		"Library/LaunchDaemons", "Library/User Template", filepath.Dir(grantsOnVolume), "private/var/db", "usr/local",
	} {
		rig.Must(t, os.MkdirAll(filepath.Join(dir, folder), 0o755))
	}
	runProgram(t, "sqlite3", filepath.Join(dir, grantsOnVolume), `
		CREATE TABLE access (
			service TEXT NOT NULL, client TEXT NOT NULL, client_type INTEGER NOT NULL,
			auth_value INTEGER NOT NULL, auth_reason INTEGER NOT NULL, auth_version INTEGER NOT NULL,
			csreq BLOB, indirect_object_identifier_type INTEGER,
			indirect_object_identifier TEXT NOT NULL DEFAULT 'UNUSED', flags INTEGER,
			PRIMARY KEY (service, client, client_type, indirect_object_identifier))`)
	return dir
}

// grantedRequirement returns, in hexadecimal, what a program must satisfy to record the screen.
func grantedRequirement(t *testing.T, dir string) string {
	const query = "SELECT hex(csreq) FROM access WHERE service = 'kTCCServiceScreenCapture'"
	return runProgram(t, "sqlite3", "-readonly", filepath.Join(dir, grantsOnVolume), query)
}

func expectGrant(t *testing.T, dir, agent string) {
	t.Helper()
	signature, err := codesign.Read(agent)
	rig.Must(t, err)
	rig.Equal(t, "the grant", grantedRequirement(t, dir), fmt.Sprintf("%X", signature.Requirement()))
}

func sameContent(t *testing.T, path, original string) {
	t.Helper()
	got, err := os.ReadFile(path)
	rig.Must(t, err)
	want, err := os.ReadFile(original)
	rig.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("%s differs from %s", path, original)
	}
}

// runProgram returns the output of a program that must succeed. It works in a cleanup too.
func runProgram(t *testing.T, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...) //nolint:noctx // a cleanup runs after the test's context has ended
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", argv, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}
