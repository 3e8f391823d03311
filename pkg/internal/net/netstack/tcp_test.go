package netstack

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
)

// echoAtEnd answers only once the client has half-closed.
func echoAtEnd(conn *net.TCPConn) {
	request, _ := io.ReadAll(conn)
	_, _ = conn.Write(request)
}

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }

func (g *guest) exchange(address, request string) (string, error) {
	g.t.Helper()
	conn := g.connect(address)
	defer conn.Close()
	_, _ = io.WriteString(conn, request)
	_ = conn.CloseWrite()
	reply, err := io.ReadAll(conn)
	return string(reply), err
}

func allowing(t *testing.T, rules ...string) (*egresstest.World, *guest) {
	t.Helper()
	world := egresstest.NewWorld()
	world.Name("example.com", "203.0.113.1")
	return world, boot(t, world, egresstest.Policy(t, api.NetAllowlist, rules...), egress.Proxy{})
}

func TestAHalfClosedClientGetsTheWholeReply(t *testing.T) {
	body := make([]byte, 4<<20)
	_, _ = rand.Read(body)
	for address, request := range map[string]string{
		"203.0.113.2:7": string(body),
		"example.com:7": "\x00" + string(body),
		"example.com:80": fmt.Sprintf("PUT / HTTP/1.1\r\nhOsT: example.com\r\nContent-Length: %d\r\n\r\n%s",
			len(body), body),
	} {
		world, guest := allowing(t, "example.com", "203.0.113.2")
		world.Serve(t, strings.Replace(address, "example.com", "203.0.113.1", 1), echoAtEnd)
		if reply, err := guest.exchange(address, request); reply != request || err != nil {
			t.Errorf("%s: got %d of %d bytes, %v", address, len(reply), len(request), err)
		}
		eventually(t, "the flow ends", func() bool { return guest.openFlows() == 0 })
	}
}

func TestAServerMaySpeakFirst(t *testing.T) {
	world, guest := allowing(t, "example.com")
	world.Serve(t, "203.0.113.1:25", func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, "220 hello\n")
		echo(conn)
	})
	conn := guest.connect("example.com:25")
	lines := bufio.NewReader(conn)
	greeting, _ := lines.ReadString('\n')
	_, _ = io.WriteString(conn, "HELO me\n")
	if reply, err := lines.ReadString('\n'); greeting != "220 hello\n" || reply != "HELO me\n" {
		t.Errorf("got %q, %q, %v", greeting, reply, err)
	}
}

func TestFailuresLookLikeFailures(t *testing.T) {
	world, guest := allowing(t, "203.0.113.1")
	if _, err := guest.dial(t.Context(), "tcp", "203.0.113.1:1"); err == nil || world.Last().Error == "" {
		t.Errorf("a closed port: %v, logged %+v", err, world.Last())
	}
	world.Serve(t, "203.0.113.1:2", func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
	})
	conn := guest.connect("203.0.113.1:2")
	_, _ = conn.Write([]byte{0})
	if _, err := io.ReadAll(conn); err == nil {
		t.Error("a reset reached the guest as a clean end")
	}
}

func TestRefusedFlowsCauseNoDial(t *testing.T) {
	world := egresstest.NewWorld()
	guest := boot(t, world, egresstest.Policy(t, api.NetPublic), egress.Proxy{})
	addresses := []string{
		"10.0.0.1:80", "169.254.169.254:80", "192.168.127.1:80", "192.168.127.254:80",
		egresstest.OwnAddress + ":80",
	}
	for _, address := range addresses {
		if _, err := guest.dial(t.Context(), "tcp", address); err == nil {
			t.Errorf("%s took a connection", address)
		}
		conn, err := guest.dial(t.Context(), "udp", address)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = conn.Write([]byte("hello"))
	}
	eventually(t, "each refusal is logged", func() bool { return len(world.Events()) == 2*len(addresses) })
	if dials := world.Dials(); len(dials) > 0 {
		t.Errorf("dialled %v", dials)
	}
}

func TestARedirectIsCheckedLikeAnyRequest(t *testing.T) {
	world, guest := allowing(t, "example.com")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
	}))
	defer server.Close()
	world.Place("203.0.113.1:80", server.Listener.Addr())
	client := http.Client{Transport: &http.Transport{DialContext: guest.dial}}
	for _, target := range []string{
		"http://169.254.169.254/", "http://other.test/", "http://host.mirage.internal:22/",
	} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://example.com/?to="+target, nil)
		if reply, err := client.Do(request); err == nil {
			_ = reply.Body.Close()
			t.Errorf("%s answered", target)
		} else if world.Last().Verdict != egress.Refused {
			t.Errorf("%s: %v, logged %+v", target, err, world.Last())
		}
	}
	if dials := slices.Compact(world.Dials()); !slices.Equal(dials, []string{"203.0.113.1:80"}) {
		t.Errorf("dialled %v", dials)
	}
}

func TestTheTLSNameMustAgree(t *testing.T) {
	world, guest := allowing(t, "example.com")
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	for _, port := range []string{"443", "8443"} {
		world.Place("203.0.113.1:"+port, server.Listener.Addr())
		for _, name := range []string{"other.example.com", "127.0.0.1", "example.com"} {
			if port == "443" && len(world.Dials()) > 0 {
				t.Errorf("dialled %v before any name agreed", world.Dials())
			}
			config := &tls.Config{ServerName: name, RootCAs: roots}
			err := tls.Client(guest.connect("example.com:"+port), config).HandshakeContext(t.Context())
			if want := name == "example.com"; (err == nil) != want || (world.Last().Verdict == egress.Allowed) != want {
				t.Errorf("%s on %s: %v, logged %+v", name, port, err, world.Last())
			}
		}
	}
}

func TestEveryHTTPRequestIsChecked(t *testing.T) {
	const (
		good = "POST / HTTP/1.1\r\nHost: example.com:80\r\nTransfer-Encoding: chunked\r\n\r\n" +
			"3\r\nabc\r\n0\r\nSum: 1\r\n\r\n"
		upgrade = "GET / HTTP/1.1\r\nHost: example.com\r\nUpgrade: websocket\r\n\r\n"
		bad     = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
	)
	world, guest := allowing(t, "example.com")
	received := make(chan []byte, 1)
	world.Serve(t, "203.0.113.1:80", func(conn *net.TCPConn) {
		all, _ := io.ReadAll(conn)
		received <- all
	})
	for _, c := range []struct{ passed, held string }{
		{good + good, ""},
		{upgrade + "\x81\x80mask", ""},
		{upgrade + "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", ""},
		{upgrade, ""},
		{good, bad},
		{upgrade, bad},
		{upgrade, "\r\n" + bad},
		{upgrade, "PROPFIND / HTTP/1.1\r\nHost: other.test\r\n\r\n"},
		{good, "\r\nget / HTTP/1.1\nhost: other.test\n\n"},
		{good, "GET http://example.com/ HTTP/1.1\r\nHost: other.test\r\n\r\n"},
		{good, "GET / HTTP/1.0\r\n\r\n"},
		{good, "PUT / HTTP/1.1\r\nHost: example.com\r\n" +
			"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"},
		{good, "GET / HTTP/1.1\r\nHost: example.com\r\nX: " + strings.Repeat("x", maxHeadSize) + "\r\n\r\n"},
	} {
		_, err := guest.exchange("example.com:80", c.passed+c.held)
		if got := <-received; !bytes.Equal(got, []byte(c.passed)) || (err == nil) != (c.held == "") {
			t.Errorf("after %.60q the server got %.200q, and the guest %v", c.held, got, err)
		}
	}
}

// http2Requests returns the start of a connection, and then a request for each host.
func http2Requests(hosts ...string) (parts []string) {
	var frames, block bytes.Buffer
	framer, encoder := http2.NewFramer(&frames, nil), hpack.NewEncoder(&block)
	_ = framer.WriteSettings()
	parts = append(parts, http2.ClientPreface+frames.String())
	for i, host := range hosts {
		frames.Reset()
		block.Reset()
		_ = encoder.WriteField(hpack.HeaderField{Name: ":method", Value: "POST"})
		if host != "" {
			_ = encoder.WriteField(hpack.HeaderField{Name: ":authority", Value: host})
		}
		id := uint32(2*i + 1)
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Next(1)})
		_ = framer.WriteContinuation(id, true, block.Bytes())
		_ = framer.WriteData(id, true, make([]byte, 2*maxHeadSize))
		parts = append(parts, frames.String())
	}
	return parts
}

func TestHTTPIsCheckedOnEveryPort(t *testing.T) {
	const upgrade = "GET / HTTP/1.1\r\nHost: example.com\r\nUpgrade: h2c\r\n\r\n"
	world, guest := allowing(t, "example.com")
	received := make(chan []byte, 1)
	for _, port := range []string{"80", "8080"} {
		world.Serve(t, "203.0.113.1:"+port, func(conn *net.TCPConn) {
			all, _ := io.ReadAll(conn)
			received <- all
		})
	}
	h2 := http2Requests("example.com", "example.com", "other.test")
	good, nameless := strings.Join(h2[:3], ""), http2Requests("")
	long := "GET /" + strings.Repeat("x", 2*maxHeadSize) + " HTTP/1.1\r"
	for _, c := range []struct{ port, passed, held string }{
		{"8080", "PROPFIND / HTTP/1.1\r\nHost: example.com:8080\r\n\r\n", ""},
		{"8080", "PROPFIND / HTTP/1.1\r", "\nHost: other.test\r\n\r\n"},
		{"8080", "\r\n\nget\t/ http/1.1", "\nHost: other.test\n\n"},
		{"8080", upgrade + "PURGE / HTTP/1.1\r", "\nHost: other.test\r\n\r\n"},
		{"8080", long, "\nHost: other.test\r\n\r\n"},
		{"80", "SSH-2.0-x / HTTP/1.1\r", "\nHost: other.test\r\n\r\n"},
		{"80", "SSH-2.0-OpenSSH_9.2 Debian\r\n\x00\x01", ""},
		{"8080", good, ""},
		{"8080", good, h2[3]},
		{"8080", nameless[0], nameless[1]},
		{"80", upgrade + good, ""},
		{"80", upgrade + good, h2[3]},
		{"8080", "CONNECT {\"verbose\":false}\r\nPING\r\n", ""},
		{"8080", "OPTIONS rtsp://example.com/ RTSP/1.0\r\n\r\n", ""},
		{"8080", "\x00\x01 GET / HTTP/1.1\r\n", ""},
	} {
		_, err := guest.exchange("example.com:"+c.port, c.passed+c.held)
		// A reset may overtake what was passed before it.
		got := string(<-received)
		allowed := c.held == ""
		if !strings.HasPrefix(c.passed, got) || (allowed && got != c.passed) || (err == nil) != allowed {
			t.Errorf("of %.60q and %.60q the server got %d bytes, and the guest %v", c.passed, c.held, len(got), err)
		}
	}
}

func TestAClientNeedNotEndItsLine(t *testing.T) {
	world, guest := allowing(t, "example.com")
	world.Serve(t, "203.0.113.1:7", echo)
	conn, reply := guest.connect("example.com:7"), make([]byte, 3)
	_, _ = io.WriteString(conn, "GET")
	if _, err := io.ReadFull(conn, reply); err != nil || string(reply) != "GET" {
		t.Errorf("got %q, %v", reply, err)
	}
}

func TestPlainHTTPThroughAProxyNamesTheCheckedHost(t *testing.T) {
	world := egresstest.NewWorld()
	world.Name("example.com", "203.0.113.1")
	world.Serve(t, "proxy.test:80", echoAtEnd)
	guest := boot(t, world, egresstest.Policy(t, api.NetPublic), egress.NewProxy("proxy.test", "", ""))
	got, err := guest.exchange("example.com:80",
		"GET /a?b HTTP/1.1\r\nHost: example.com\r\n\r\nGET http://10.0.0.1/ HTTP/1.1\r\n\r\n")
	want := "GET http://example.com/a?b HTTP/1.1\r\nHost: example.com\r\n\r\n" +
		"GET http://example.com/ HTTP/1.1\r\n\r\n"
	if got != want {
		t.Errorf("the proxy got %q, %v", got, err)
	}
	got, err = guest.exchange("example.com:80", "PROPFIND http://10.0.0.1/ HTTP/1.1\r\n\r\n")
	if got != "PROPFIND http://example.com/ HTTP/1.1\r\n\r\n" {
		t.Errorf("of a rare method the proxy got %q, %v", got, err)
	}
	for _, request := range []string{
		"CONNECT 10.0.0.1:22 HTTP/1.1\r\n\r\n", "GET http://10.0.0.1/\r\n\r\n", "SSH-2.0-x\r\n",
	} {
		if got, err := guest.exchange("example.com:80", request); got != "" || err == nil {
			t.Errorf("the guest spoke to the proxy itself: %q, %v", got, err)
		}
	}
}

func TestNewRulesEndOnlyTheFlowsThatTheyForbid(t *testing.T) {
	world, guest := allowing(t, "203.0.113.0/24")
	world.Serve(t, "203.0.113.1:7", echo)
	world.Serve(t, "203.0.113.2:7", echo)
	kept, ended := guest.connect("203.0.113.1:7"), guest.connect("203.0.113.2:7")
	guest.network.SetPolicy(egresstest.Policy(t, api.NetAllowlist, "203.0.113.1"))
	if _, err := ended.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "reset") {
		t.Errorf("the forbidden flow: %v", err)
	}
	_, _ = kept.Write([]byte{1})
	if _, err := kept.Read(make([]byte, 1)); err != nil {
		t.Errorf("the allowed flow: %v", err)
	}
}

func TestFlowsAreCapped(t *testing.T) {
	world, guest := allowing(t, "203.0.113.1")
	var held []net.Conn
	for range maxTCPFlows {
		held = append(held, guest.connect("192.168.127.1:53"))
	}
	if _, err := guest.dial(t.Context(), "tcp", "203.0.113.1:7"); err == nil || len(world.Dials()) > 0 {
		t.Errorf("one flow too many: %v, dialled %v", err, world.Dials())
	}
	for _, conn := range held {
		_ = conn.Close()
	}
	eventually(t, "the flows end", func() bool { return guest.openFlows() == 0 })
}

func TestUDP(t *testing.T) {
	world, guest := allowing(t, "example.com:123")
	server, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	world.Place("203.0.113.1:123", server.LocalAddr())
	conn, err := guest.dial(t.Context(), "udp", "example.com:123")
	if err != nil {
		t.Fatal(err)
	}
	datagram := make([]byte, 2*testMTU)
	for _, size := range []int{1, testMTU + 100} {
		_, _ = conn.Write(datagram[:size])
		got, from, _ := server.ReadFrom(datagram)
		_, _ = server.WriteTo(datagram[:got], from)
		if got, err := conn.Read(datagram); got != size {
			t.Errorf("%d bytes came back as %d, %v", size, got, err)
		}
	}
}

func FuzzOpening(f *testing.F) {
	f.Add([]byte("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\n\r\n"))
	f.Add([]byte("\x16\x03\x01\x00\x04\x01\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, opening []byte) {
		in := bufio.NewReader(bytes.NewReader(opening))
		if _, err := sniff(in); err != nil {
			t.Fatal(err)
		}
		_, again := serverName(in)
		if replayed, _ := io.ReadAll(again); !bytes.Equal(replayed, opening) {
			t.Fatalf("looking at %q changed it to %q", opening, replayed)
		}
		in.Reset(bytes.NewReader(opening))
		var passed bytes.Buffer
		_, _ = passFirstLine(&passed, in)
		if rest, _ := io.ReadAll(in); passed.String()+string(rest) != string(opening) {
			t.Fatalf("%q was passed as %q and %q", opening, &passed, rest)
		}
		in.Reset(bytes.NewReader(opening))
		if head, _, err := readHead(in, nil); err == nil {
			if !bytes.Contains(opening, head) {
				t.Fatalf("%q is not in %q", head, opening)
			}
			_ = copyChunks(io.Discard, in)
		}
	})
}
