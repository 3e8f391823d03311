// Package autostart registers `mirage autostart` with the user's service
// manager: systemd on Linux, launchd on macOS.
package autostart

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"html"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
)

// The supervisors are children of the command, and must outlive it. KillMode and
// AbandonProcessGroup see to that.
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
	<key>Label</key><string>%s</string>
	<key>EnvironmentVariables</key><dict>%s</dict>
	<key>ProgramArguments</key><array><string>%s</string><string>autostart</string></array>
	<key>RunAtLoad</key><true/>
	<key>AbandonProcessGroup</key><true/>
</dict>
</plist>
`
)

// item is a login item: its file, and for systemd the link that enables it.
type item struct{ path, link string }

// locate returns the login item whose name has this suffix.
func locate(suffix string) (item, error) {
	if runtime.GOOS == "darwin" {
		user, err := os.UserHomeDir()
		if err != nil {
			return item{}, err
		}
		name := "org.mirage.autostart" + suffix + ".plist"
		return item{path: filepath.Join(user, "Library/LaunchAgents", name)}, nil
	}
	config, err := os.UserConfigDir()
	if err != nil {
		return item{}, err
	}
	units := filepath.Join(config, "systemd/user")
	name := "mirage" + suffix + ".service"
	return item{
		path: filepath.Join(units, name),
		link: filepath.Join(units, "default.target.wants", name),
	}, nil
}

// itemOf returns the login item that starts a home's VMs, or else the one that would. The
// first home gets the plain name, and every other a name of its own.
func itemOf(home string) (login item, installed bool, err error) {
	plain, err := locate("")
	if err != nil {
		return item{}, false, err
	}
	own, err := locate(fmt.Sprintf("-%.4x", sha256.Sum256([]byte(home))))
	if err != nil {
		return item{}, false, err
	}
	for _, login := range []item{plain, own} {
		text, _ := os.ReadFile(login.path) // An item that cannot be read is not this home's.
		if strings.Contains(string(text), homeSetting(runtime.GOOS, home)) {
			return login, true, nil
		}
	}
	if _, err := os.Lstat(plain.path); err == nil {
		return own, false, nil
	}
	return plain, false, nil
}

func homeSetting(goos, home string) string {
	if goos == "darwin" {
		return "<key>MIRAGE_HOME</key><string>" + html.EscapeString(home) + "</string>"
	}
	return quote("MIRAGE_HOME=" + home)
}

// quote returns a word as systemd reads it.
func quote(word string) string { return strconv.Quote(strings.ReplaceAll(word, "%", "%%")) }

func (i item) content(goos, home, program string) string {
	if goos == "darwin" {
		label := strings.TrimSuffix(filepath.Base(i.path), ".plist")
		return fmt.Sprintf(launchAgent, label, homeSetting(goos, home), html.EscapeString(program))
	}
	return fmt.Sprintf(systemdUnit, homeSetting(goos, home), quote(program))
}

func (i item) remove() error {
	for _, path := range []string{i.link, i.path} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Install writes the login item for a state directory, and returns its path.
func Install(home string) (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	login, _, err := itemOf(home)
	if err != nil {
		return "", err
	}
	if err := login.remove(); err != nil {
		return "", err
	}
	// The link's folder lies inside the unit's, so this makes both.
	if err := os.MkdirAll(filepath.Dir(cmp.Or(login.link, login.path)), 0o755); err != nil {
		return "", err
	}
	content := login.content(runtime.GOOS, home, program)
	if err := partialfile.WriteFile(login.path, []byte(content), 0o600); err != nil {
		return "", err
	}
	if login.link == "" {
		return login.path, nil
	}
	return login.path, os.Symlink(login.path, login.link)
}

// Uninstall removes the login item of a state directory, if it has one, and returns its path.
func Uninstall(home string) (removed string, err error) {
	login, installed, err := itemOf(home)
	if err != nil || !installed {
		return "", err
	}
	return login.path, login.remove()
}

// Move gives a state directory the login item that it had in its former place, if any.
func Move(former, home string) error {
	removed, err := Uninstall(former)
	if err != nil || removed == "" {
		return err
	}
	_, err = Install(home)
	return err
}
