// Package autostart registers `mirage autostart` with the user's service
// manager: systemd on Linux, launchd on macOS.
package autostart

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// The supervisors are children of the command, and must outlive it.
const (
	systemdUnit = `[Unit]
Description=Start Mirage's VMs

[Service]
Type=oneshot
RemainAfterExit=yes
KillMode=process
TimeoutStartSec=infinity
Environment=%s
ExecStart=%s autostart

[Install]
WantedBy=default.target
`
	launchAgent = `<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
	<key>Label</key><string>org.mirage.autostart</string>
	<key>EnvironmentVariables</key><dict><key>MIRAGE_HOME</key><string>%s</string></dict>
	<key>ProgramArguments</key><array><string>%s</string><string>autostart</string></array>
	<key>RunAtLoad</key><true/>
	<key>AbandonProcessGroup</key><true/>
</dict>
</plist>
`
)

// item is a login item: its file, and for systemd the link that enables it.
type item struct{ path, link string }

func locate() (item, error) {
	if runtime.GOOS == "darwin" {
		user, err := os.UserHomeDir()
		return item{path: filepath.Join(user, "Library/LaunchAgents/org.mirage.autostart.plist")}, err
	}
	config, err := os.UserConfigDir()
	units := filepath.Join(config, "systemd/user")
	return item{filepath.Join(units, "mirage.service"), filepath.Join(units, "default.target.wants/mirage.service")}, err
}

func content(goos, home, program string) string {
	if goos == "darwin" {
		return fmt.Sprintf(launchAgent, html.EscapeString(home), html.EscapeString(program))
	}
	quote := func(text string) string { return strconv.Quote(strings.ReplaceAll(text, "%", "%%")) }
	return fmt.Sprintf(systemdUnit, quote("MIRAGE_HOME="+home), quote(program))
}

// Install writes the login item for a state directory, and returns its path.
func Install(home string) (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	if _, err := Uninstall(); err != nil {
		return "", err
	}
	login, _ := locate() // Uninstall has just found it
	if err := os.MkdirAll(filepath.Dir(cmp.Or(login.link, login.path)), 0o755); err != nil {
		return "", err
	}
	if err = hostfs.WriteFile(login.path, []byte(content(runtime.GOOS, home, program))); err == nil && login.link != "" {
		err = os.Symlink(login.path, login.link)
	}
	return login.path, err
}

// Uninstall removes the login item, if there is one, and returns its path.
func Uninstall() (removed string, err error) {
	login, err := locate()
	if err != nil {
		return "", err
	}
	for _, path := range []string{login.link, login.path} {
		if err := os.Remove(path); err == nil {
			removed = path
		} else if !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return removed, nil
}
