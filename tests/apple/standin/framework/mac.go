//go:build linux

package framework

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// Env names the variable that holds the folder of the pretended Mac.
const Env = "MIRAGE_TEST_MAC"

// Mac is the folder that all processes on one pretended Mac share.
type Mac string

// Settings is the state of a Mac. Tests may change it at any time.
type Settings struct {
	Release, Arch                string
	ScreenLocked, KeychainLocked bool
	Nested, RosettaInstalled     bool
	// NoVNC takes the private VNC server away, as an update might.
	NoVNC bool
	// NoVirtualization makes the Mac one that can run no VM.
	NoVirtualization bool
	// NoInstallService fails the service through which restore images are found and read.
	NoInstallService bool
	// SaveWrites has a save write LateWrite over the start of a macOS guest's files.
	SaveWrites bool
	// UnsteadyVsock has a save break the open connections, and leaves the first one after
	// a restore unanswered.
	UnsteadyVsock bool
	// VsockDevice gives guests a real vsock device, with which QEMU cannot save.
	// Otherwise connections are carried over the agent's serial ports.
	VsockDevice bool
	// LatestImage is the address in Apple's catalog.
	LatestImage string
}

// Current returns the Mac of this process.
func Current() Mac {
	dir := os.Getenv(Env)
	if dir == "" {
		panic(Env + " is not set")
	}
	return Mac(dir)
}

func (m Mac) path(name string) string { return filepath.Join(string(m), name) }

// Settings returns the Mac's state.
func (m Mac) Settings() Settings {
	settings := Settings{Release: "26.3.1", Arch: runtime.GOARCH}
	if text, err := os.ReadFile(m.path("settings.json")); err == nil {
		must(json.Unmarshal(text, &settings))
	}
	return settings
}

// Change changes the Mac's state.
func (m Mac) Change(change func(*Settings)) {
	settings := m.Settings()
	change(&settings)
	text, err := json.Marshal(settings)
	must(err)
	must(os.WriteFile(m.path("settings.new"), text, 0o600))
	must(os.Rename(m.path("settings.new"), m.path("settings.json")))
}

// Has reports whether the Mac runs at least that release of macOS.
func (s Settings) Has(major int) bool { return majorOf(s.Release) >= major }

func majorOf(release string) int {
	first, _, _ := strings.Cut(release, ".")
	major, err := strconv.Atoi(first)
	must(err)
	return major
}

// Note adds a line to what Notes returns.
func (m Mac) Note(format string, args ...any) {
	file, err := os.OpenFile(m.path("notes"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(err)
	defer file.Close()
	_, err = fmt.Fprintf(file, format+"\n", args...)
	must(err)
}

// Notes returns the rest of each line that begins with the given word. The words
// are start, restore, install, shutdown, account and window.
func (m Mac) Notes(word string) (notes []string) {
	text, _ := os.ReadFile(m.path("notes"))
	for line := range strings.Lines(string(text)) {
		if note, ok := strings.CutPrefix(line, word+" "); ok {
			notes = append(notes, strings.TrimSpace(note))
		}
	}
	return notes
}

// CloseWindows closes every window, now and from now on.
func (m Mac) CloseWindows() { must(os.WriteFile(m.path("closed"), nil, 0o600)) }

// Error is an NSError.
type Error struct {
	Domain               string
	Code                 int
	LocalizedDescription string
	UserInfo             string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s %d: %s %s", e.Domain, e.Code, e.LocalizedDescription, e.UserInfo)
}

// Fail returns an error of VZErrorDomain.
func Fail(code int, description string) error {
	return &Error{Domain: "VZErrorDomain", Code: code, LocalizedDescription: description}
}

// must stands for the exception with which the framework ends a process.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
