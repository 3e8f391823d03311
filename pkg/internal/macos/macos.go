// Package macos takes a macOS guest from Apple's restore image to one that runs
// commands and shows a desktop, with no click. It has the steps: edits of a
// stopped guest's disk, and commands for a running one. Each can be repeated.
// Starting and stopping the guest between them is the caller's part.
package macos

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"

	"howett.net/plist"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/hypervisor"
)

// AccountName is the administrator that prep makes.
const AccountName = "admin"

// Where the agent lives in a guest.
const (
	agentLabel = "org.mirage.guest"
	agentPath  = wire.MacAgentPath
	daemonPath = "/Library/LaunchDaemons/" + agentLabel + ".plist"
)

// NewPassword writes a random password to an owner-only file. It has 100 bits,
// and no character that needs a modifier key.
func NewPassword(path string) error {
	return hostfs.WriteFile(path, []byte(strings.ToLower(rand.Text()[:20])+"\n"))
}

// ReadAccount returns the administrator whose password is in the file.
func ReadAccount(path string) (hypervisor.Account, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return hypervisor.Account{}, fmt.Errorf("reading the guest's password: %w", err)
	}
	password := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	if password == "" || strings.ContainsAny(password, "\r\n\x00") {
		return hypervisor.Account{}, errdefs.New(errdefs.Corrupt, "%s does not hold a password", path).
			WithHint("Write the password of the guest's user %s into it, on one line.", AccountName)
	}
	return hypervisor.Account{Name: AccountName, Password: password}, nil
}

// launchDaemon returns the property list with which launchd runs the agent as root.
func launchDaemon() ([]byte, error) {
	return plist.MarshalIndent(struct {
		Label            string
		ProgramArguments []string
		RunAtLoad        bool
		KeepAlive        bool
		ThrottleInterval int
		// ProcessType keeps launchd from throttling the agent and its commands.
		ProcessType       string
		StandardErrorPath string
	}{
		Label:             agentLabel,
		ProgramArguments:  []string{agentPath},
		RunAtLoad:         true,
		KeepAlive:         true,
		ThrottleInterval:  1,
		ProcessType:       "Interactive",
		StandardErrorPath: "/var/log/mirage-guest.log",
	}, plist.XMLFormat, "\t")
}
