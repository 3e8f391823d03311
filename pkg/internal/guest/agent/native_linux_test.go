//go:build mac

package agent_test

import (
	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// This file lets TestNativeAgent itself be tried without a Mac.

func nativeMachine() agent.Machine { return agent.Basic{} }

func nativeFacts(info wire.Info) map[string]string {
	return map[string]string{"hostname": info.Hostname}
}
