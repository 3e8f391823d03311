package macos

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/codesign"
)

const (
	privacyDatabase = "Library/Application Support/com.apple.TCC/TCC.db"
	maxDatabase     = 64 << 20
)

// GrantPrivacy edits the raw disk of a stopped guest, so that the agent and its
// commands may record the screen, send input and read every folder without a
// dialog. The grant names this build of the agent. The guest must have booted
// once, which makes the database. It needs no sudo.
func GrantPrivacy(ctx context.Context, disk, agent string) error {
	signature, err := codesign.Read(agent)
	if err != nil {
		return err
	}
	return withDataVolume(ctx, disk, func(volume dataVolume) error {
		return volume.edit(ctx, func(root *os.Root) error { return grant(ctx, root, signature.Requirement()) })
	})
}

// grant works on a copy of the database, where sqlite3 can follow no link of the
// guest's, and writes it back in place, which keeps its owner.
func grant(ctx context.Context, root *os.Root, requirement []byte) error {
	dir, err := os.MkdirTemp("", "mirage-privacy-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	database := filepath.Join(dir, "TCC.db")
	var copied []string
	for _, suffix := range []string{"", "-wal", "-journal"} {
		switch err := copyOut(root, privacyDatabase+suffix, database+suffix); {
		case err == nil:
			copied = append(copied, suffix)
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	columns, err := sqlite(ctx, database, "PRAGMA table_info(access)")
	if err != nil {
		return err
	}
	if !strings.Contains(columns, "auth_value") {
		return errdefs.New(errdefs.Unsupported, "the guest has no privacy database of a known form at /%s", privacyDatabase)
	}
	if _, err := sqlite(ctx, database, grantStatements(requirement, strings.Contains(columns, "last_reminded"))); err != nil {
		return err
	}
	content, err := os.ReadFile(database)
	if err != nil {
		return err
	}
	for _, suffix := range copied {
		if err := root.WriteFile(privacyDatabase+suffix, content, 0o644); err != nil {
			return err
		}
		content = nil // the database now holds all that its journals did
	}
	return nil
}

func copyOut(root *os.Root, name, to string) error {
	if err := refuseLinks(root, name); err != nil {
		return err
	}
	info, err := root.Stat(name)
	if err != nil {
		return err
	}
	if info.Size() > maxDatabase {
		return errdefs.New(errdefs.LimitExceeded, "the guest's /%s is larger than %d MiB", name, maxDatabase>>20)
	}
	content, err := root.ReadFile(name)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o600)
}

// grantStatements writes the rows that a click on Allow would.
func grantStatements(requirement []byte, reminders bool) string {
	const byPath, allowed, setBySystem = 1, 2, 4
	var sql strings.Builder
	for _, service := range []string{"ScreenCapture", "Accessibility", "PostEvent", "SystemPolicyAllFiles"} {
		fmt.Fprintf(&sql, "INSERT OR REPLACE INTO access (service, client, client_type, auth_value, auth_reason, auth_version, csreq, flags) "+
			"VALUES ('kTCCService%s', '%s', %d, %d, %d, 1, X'%x', 0);\n", service, agentPath, byPath, allowed, setBySystem, requirement)
	}
	if reminders {
		fmt.Fprintf(&sql, "UPDATE access SET last_reminded = strftime('%%s', 'now') WHERE client = '%s';\n", agentPath)
	}
	return sql.String() + "PRAGMA wal_checkpoint(TRUNCATE);"
}

// sqlite runs statements in safe mode, as the guest wrote the database's triggers.
func sqlite(ctx context.Context, database, statements string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	output, err := tool(ctx, "sqlite3", "-init", os.DevNull, "-batch", "-bail", "-safe", database, statements)
	return string(output), err
}
