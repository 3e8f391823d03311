// Package macos has the steps that turn a newly installed macOS guest into one that runs
// commands and shows a desktop, with no click from a person.
//
// The functions that take a disk edit a stopped guest from the host. The methods of Guest
// run commands in a started one. Each step can be repeated, and the caller starts and stops
// the guest between them.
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
