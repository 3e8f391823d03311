//go:build mac

package agent_test

import (
	"fmt"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func nativeMachine() agent.Machine { return &agent.MacOS{} }

// nativeFacts gives, for each of some commands, what the agent says that it would print.
func nativeFacts(info wire.Info) map[string]string {
	return map[string]string{
		"hostname":                              info.Hostname,
		"uname -r":                              info.Kernel,
		"echo macOS $(sw_vers -productVersion)": info.OS,
		"/usr/sbin/sysctl -n hw.memsize":        fmt.Sprint(info.MemoryTotal),
	}
}
