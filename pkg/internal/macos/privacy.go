package macos

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/macos/codesign"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

const (
	privacyDatabase     = "Library/Application Support/com.apple.TCC/TCC.db"
	userPrivacyDatabase = "Users/" + account.Name + "/" + privacyDatabase
	maxDatabase         = 64 << 20
)

// permission is one thing for which macOS would ask in a dialog.
type permission struct {
	service string
	// app is the bundle id of the app that Apple events may control.
	app string
}

// systemEvents is the app through which osascript drives windows and menus. macOS
// grants Apple events for each app and each user.
var systemEvents = permission{service: "AppleEvents", app: "com.apple.systemevents"}

var (
	systemGrants = []permission{
		{service: "ScreenCapture"},
		{service: "Accessibility"},
		{service: "PostEvent"},
		{service: "SystemPolicyAllFiles"},
		systemEvents,
	}
	userGrants = []permission{systemEvents}
)

// GrantPrivacy edits the raw disk of a stopped guest, so that the agent and its
// commands may record the screen, send input, control System Events and read every
// folder without a dialog. The grant names this build of the agent. The guest must
// have booted once, which makes the database. It needs no sudo.
func GrantPrivacy(ctx context.Context, disk, agent string) error {
	signature, err := codesign.Read(agent)
	if err != nil {
		return err
	}
	return withDataVolume(ctx, disk, func(volume dataVolume) error {
		return volume.edit(ctx, func(root *os.Root) error {
			return grant(ctx, root, signature.Requirement())
		})
	})
}

// grant writes the agent's rows into the system's database and the administrator's.
func grant(ctx context.Context, root *os.Root, requirement []byte) error {
	if err := grantIn(ctx, root, privacyDatabase, systemGrants, requirement); err != nil {
		return err
	}
	// A user's database is missing before the first login, and grantAppleEvents then
	// fills it. Whatever else is wrong with it costs only a dialog.
	if err := grantIn(ctx, root, userPrivacyDatabase, userGrants, requirement); err != nil {
		zap.L().Info("the agent was not granted Apple events", zap.Error(err))
	}
	return context.Cause(ctx)
}

// grantAppleEvents copies the agent's grant into the database that the administrator's
// first login makes. The agent may write there because it has full disk access.
func (g Guest) grantAppleEvents(ctx context.Context) error {
	query := fmt.Sprintf("SELECT hex(csreq) FROM access WHERE client = '%s' LIMIT 1", agentPath)
	granted, err := g.runAsRoot(ctx, "sqlite3", "file:/"+privacyDatabase+"?mode=ro", query)
	if err != nil {
		return err
	}
	requirement, err := hex.DecodeString(granted)
	if err != nil || len(requirement) == 0 {
		return errors.New("the agent has no grants to copy")
	}
	// The database comes a little after the desktop. With mode=rw, sqlite3 does not
	// make an empty one of root's in its place.
	const tries = 5
	database := "file:/" + userPrivacyDatabase + "?mode=rw"
	for try := 1; ; try++ {
		_, err := g.runAsRoot(ctx, "sqlite3", database, grantStatements(userGrants, requirement, false))
		if try == tries || !CommandFailed(err) {
			return err
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// grantIn adds the grants to one database on the volume. sqlite3 works on a copy, where it
// can follow no link of the guest's. The result is written back in place, which keeps the
// file's owner.
func grantIn(ctx context.Context, root *os.Root, name string, grants []permission, requirement []byte) error {
	dir, err := os.MkdirTemp("", "mirage-privacy-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	database := filepath.Join(dir, "TCC.db")
	var copied []string
	for _, suffix := range []string{"", "-wal", "-journal"} {
		err := copyOut(root, name+suffix, database+suffix)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		copied = append(copied, suffix)
	}
	columns, err := sqlite(ctx, database, "PRAGMA table_info(access)")
	if err != nil {
		return err
	}
	if !strings.Contains(columns, "auth_value") {
		return errdefs.New(api.CodeUnsupported,
			"the guest has no privacy database of a known form at /%s", name)
	}
	hasReminders := strings.Contains(columns, "last_reminded")
	statements := grantStatements(grants, requirement, hasReminders)
	if _, err := sqlite(ctx, database, statements); err != nil {
		return err
	}
	content, err := os.ReadFile(database)
	if err != nil {
		return err
	}
	for _, suffix := range copied {
		if err := root.WriteFile(name+suffix, content, 0o644); err != nil {
			return err
		}
		// The database comes first and now holds all that its journals did, so they are emptied.
		content = nil
	}
	return nil
}

// copyOut copies a plain file of limited size from the volume to the host.
func copyOut(root *os.Root, name, to string) error {
	if err := refuseLinks(root, name); err != nil {
		return err
	}
	info, err := root.Stat(name)
	if err != nil {
		return err
	}
	if info.Size() > maxDatabase {
		return errdefs.New(api.CodeLimitExceeded,
			"the guest's /%s is larger than %d MiB", name, maxDatabase>>20)
	}
	content, err := root.ReadFile(name)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o600)
}

// grantStatements returns the SQL for the rows that a click on Allow would write. reminders
// says that the table has the column last_reminded.
func grantStatements(grants []permission, requirement []byte, reminders bool) string {
	const (
		byPath      = 1 // client_type
		allowed     = 2 // auth_value
		setBySystem = 4 // auth_reason
		byBundleID  = 0 // indirect_object_identifier_type
	)
	var sql strings.Builder
	for _, grant := range grants {
		columns := "service, client, client_type, auth_value, auth_reason, auth_version, csreq, flags"
		values := fmt.Sprintf("'kTCCService%s', '%s', %d, %d, %d, 1, X'%x', 0",
			grant.service, agentPath, byPath, allowed, setBySystem, requirement)
		if grant.app != "" {
			columns += ", indirect_object_identifier_type, indirect_object_identifier"
			values += fmt.Sprintf(", %d, '%s'", byBundleID, grant.app)
		}
		fmt.Fprintf(&sql, "INSERT OR REPLACE INTO access (%s) VALUES (%s);\n", columns, values)
	}
	if reminders {
		fmt.Fprintf(&sql,
			"UPDATE access SET last_reminded = strftime('%%s', 'now') WHERE client = '%s';\n",
			agentPath)
	}
	return sql.String() + "PRAGMA wal_checkpoint(TRUNCATE);"
}

// sqlite runs statements in safe mode, as the guest wrote the database's triggers.
func sqlite(ctx context.Context, database, statements string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	output, err := runTool(ctx,
		"sqlite3", "-init", os.DevNull, "-batch", "-bail", "-safe", database, statements)
	return string(output), err
}
