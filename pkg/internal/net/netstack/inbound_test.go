package netstack

import (
	"io"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestDialReachesAGuestThatMayReachNothing(t *testing.T) {
	_, g := allowing(t)
	if _, err := g.network.Dial(t.Context(), 22); !errdefs.Is(err, api.CodeUnavailable) {
		t.Errorf("a guest that has sent nothing: %v", err)
	}
	listener, err := gonet.ListenTCP(g.stack, tcpip.FullAddress{Port: 22}, ipv4.ProtocolNumber)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, "SSH-2.0")
			_ = conn.Close()
		}
	}()
	_, _ = g.resolver().LookupHost(t.Context(), "refused.test.") // its first packet
	conn, err := g.network.Dial(t.Context(), 22)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if greeting, err := io.ReadAll(conn); string(greeting) != "SSH-2.0" {
		t.Errorf("read %q, %v", greeting, err)
	}
}
