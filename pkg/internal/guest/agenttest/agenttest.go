// Package agenttest runs a real agent inside a test, where the test's own
// system stands in for the guest. The agent leaves its clock, name and power alone.
package agenttest

import (
	"context"
	"net"
	"testing"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Line starts an agent that lasts as long as the test, and returns the way to it.
func Line(t testing.TB) wire.Line {
	t.Helper()
	hostControl, guestControl := net.Pipe()
	hostData, guestData := net.Pipe()
	t.Cleanup(func() {
		_ = hostControl.Close()
		_ = hostData.Close()
	})
	transports := agent.Transports{Serial: func() (wire.Port, error) { return guestData, nil }}
	go func() { _ = agent.New(agent.Basic{}).ServeControl(guestControl, transports) }()
	return wire.Line{Control: hostControl, Serial: hostData}
}

// Start returns a client of a new agent.
func Start(t testing.TB) *agentclient.Client {
	t.Helper()
	session, err := agentclient.NewLink(Line(t)).Connect(context.WithoutCancel(t.Context()))
	if err != nil {
		t.Fatal(err)
	}
	return agentclient.New(session.Open)
}
