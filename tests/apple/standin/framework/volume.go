//go:build linux

package framework

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// PrivacyDatabase is where a data volume has the grants of TCC.
const PrivacyDatabase = "Library/Application Support/com.apple.TCC/TCC.db"

// Volume is the folder that ../hosttools mounts as every guest's data volume.
func (m Mac) Volume() string { return m.path("volume") }

// MakeVolume shapes that folder like the data volume of a macOS that has booted once.
func (m Mac) MakeVolume() {
	for _, dir := range []string{
		"Library/LaunchDaemons", "Library/Preferences", "Library/User Template", filepath.Dir(PrivacyDatabase),
		"Users/Shared", "private/etc", "private/var/db", "usr/local",
	} {
		must(os.MkdirAll(filepath.Join(m.Volume(), dir), 0o755))
	}
	m.makePrivacyDatabase(PrivacyDatabase)
}

// UserPrivacyDatabase has the grants that TCC keeps for each user, such as those
// for Apple events. It is missing until the user has logged in.
const UserPrivacyDatabase = "Users/admin/" + PrivacyDatabase

// LogIn leaves on the volume what the administrator's first login does.
func (m Mac) LogIn() {
	must(os.MkdirAll(filepath.Join(m.Volume(), filepath.Dir(UserPrivacyDatabase)), 0o755))
	m.makePrivacyDatabase(UserPrivacyDatabase)
}

func (m Mac) makePrivacyDatabase(name string) {
	const schema = `
		CREATE TABLE access (
			service TEXT NOT NULL, client TEXT NOT NULL, client_type INTEGER NOT NULL,
			auth_value INTEGER NOT NULL, auth_reason INTEGER NOT NULL, auth_version INTEGER NOT NULL, csreq BLOB,
			indirect_object_identifier_type INTEGER,
			indirect_object_identifier TEXT NOT NULL DEFAULT 'UNUSED', flags INTEGER,
			last_reminded INTEGER NOT NULL DEFAULT 0,
			PRIMARY KEY (service, client, client_type, indirect_object_identifier));
		INSERT INTO access VALUES ('kTCCServiceCamera', 'com.example', 0, 2, 2, 1, NULL, NULL, 'UNUSED', 0, 0);`
	sqlite := exec.CommandContext(context.Background(), "sqlite3", filepath.Join(m.Volume(), name), schema)
	if output, err := sqlite.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("sqlite3: %v: %s", err, output))
	}
}

// Set makes one of the files by which ../hosttools changes its behaviour.
func (m Mac) Set(name string) { must(os.WriteFile(m.path(name), nil, 0o600)) }

// Unset undoes Set.
func (m Mac) Unset(name string) { must(os.Remove(m.path(name))) }

// Read returns a file that those tools keep, or "" if there is none.
func (m Mac) Read(name string) string {
	text, _ := os.ReadFile(m.path(name))
	return string(text)
}
