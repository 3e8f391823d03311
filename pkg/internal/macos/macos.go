// Package macos takes a macOS guest from Apple's restore image to one that runs
// commands and shows a desktop, with no click. It has the steps: edits of a
// stopped guest's disk, and commands for a running one. Each can be repeated.
// Starting and stopping the guest between them is the caller's part.
package macos

import (
	"howett.net/plist"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Where the agent lives in a guest.
const (
	agentLabel = "org.mirage.guest"
	agentPath  = wire.MacAgentPath
	daemonPath = "/Library/LaunchDaemons/" + agentLabel + ".plist"
)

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
