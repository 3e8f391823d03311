package egress_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
)

func greetingFrom(t *testing.T, gate *egress.Gate, name string) (string, error) {
	t.Helper()
	to := netip.AddrPortFrom(resolve(t, gate, name), 22)
	conn, err := gate.Dial(t.Context(), egress.Flow{Protocol: egress.TCP, To: to})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	return string(greeting), err
}

func TestHTTPProxy(t *testing.T) {
	world := egresstest.NewWorld()
	world.Name("near.test", "203.0.113.1")
	world.Serve(t, "proxy.test:3128", func(conn *net.TCPConn) {
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil || request.Host == "banned.test:22" {
			_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
			return
		}
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n\r\n%s %s %s",
			request.Method, request.Host, request.Header.Get("Proxy-Authorization"))
	})
	proxy := egress.NewProxy("", "http://me:hunter2@proxy.test:3128", "near.test")
	gate := world.Gate(egresstest.Policy(t, api.NetPublic), proxy)

	if got, err := greetingFrom(t, gate, "far.test"); got != "CONNECT far.test:22 Basic bWU6aHVudGVyMg==" {
		t.Errorf("a name that only the proxy knows: %q, %v", got, err)
	}
	_, err := greetingFrom(t, gate, "banned.test")
	logged := world.Last().Error
	if err == nil || !strings.Contains(logged, "403") || strings.Contains(logged, "hunter2") {
		t.Errorf("a refusal by the proxy: %v, logged %+v", err, world.Last())
	}
	_, _ = greetingFrom(t, gate, "near.test")
	if got := world.Dials(); !slices.Equal(got, []string{"proxy.test:3128", "proxy.test:3128", "203.0.113.1:22"}) {
		t.Errorf("dialled %v", got)
	}
	for _, name := range []string{"intranet", "metadata.cloud.internal", "a.localhost"} {
		if addrs, err := gate.Resolve(t.Context(), name); err == nil {
			t.Errorf("%s was left to the proxy, as %v", name, addrs)
		}
	}
}

func TestSOCKSProxy(t *testing.T) {
	world := egresstest.NewWorld()
	world.Serve(t, "proxy.test:1080", func(conn *net.TCPConn) {
		hello, request := make([]byte, 3), make([]byte, 5+len("far.test")+2)
		_, _ = io.ReadFull(conn, hello)
		_, _ = conn.Write([]byte{5, 0})
		_, _ = io.ReadFull(conn, request)
		_, _ = conn.Write(append([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0}, request[5:]...))
	})
	gate := world.Gate(egresstest.Policy(t, api.NetPublic), egress.NewProxy("", "socks5://proxy.test", ""))
	if got, err := greetingFrom(t, gate, "far.test"); got != "far.test\x00\x16" {
		t.Errorf("got %q, %v", got, err)
	}
}
