package forward

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

const closedPort = 1

// echoGuest answers a connection with its port's number, and a datagram with itself.
type echoGuest struct{ openFlows atomic.Int64 }

func newSet(guest *echoGuest, report func(vm.Forward, error)) *Set {
	return NewSet(guest.Dial, guest.DialUDP, report)
}

func (*echoGuest) Dial(_ context.Context, port int) (net.Conn, error) {
	if port == closedPort {
		return nil, errdefs.New(api.CodeUnavailable, "refused")
	}
	near, far := net.Pipe()
	go func() { _, _ = fmt.Fprint(far, port) }()
	return near, nil
}

func (g *echoGuest) DialUDP(context.Context, int) (DatagramConn, error) {
	g.openFlows.Add(1)
	flow := &echoFlow{datagrams: make(chan []byte, maxQueuedDatagrams), closed: make(chan struct{})}
	flow.close = sync.OnceFunc(func() {
		close(flow.closed)
		g.openFlows.Add(-1)
	})
	return flow, nil
}

type echoFlow struct {
	datagrams chan []byte
	closed    chan struct{}
	close     func()
}

func (f *echoFlow) Close() error {
	f.close()
	return nil
}

func (f *echoFlow) WriteDatagram(datagram []byte) error {
	f.datagrams <- datagram
	return nil
}

func (f *echoFlow) ReadDatagram() ([]byte, error) {
	select {
	case datagram := <-f.datagrams:
		return datagram, nil
	case <-f.closed:
		return nil, io.ErrClosedPipe
	}
}

func choose(existing []vm.Forward, texts ...string) ([]vm.Forward, error) {
	var specs []Spec
	for _, text := range texts {
		spec, err := Parse(text)
		if err != nil {
			return nil, err
		}
		spec.Bind, _, _ = CleanBind(spec.Bind)
		if spec.Protocol == "" {
			spec.Protocol = api.TCP
		}
		specs = append(specs, spec.Split()...)
	}
	return Choose(specs, existing)
}

// open adds one forward to an empty set.
func open(t *testing.T, set *Set, text string) vm.Forward {
	t.Helper()
	chosen, err := choose(nil, text)
	rig.Must(t, err)
	rig.Must(t, set.Apply(chosen))
	t.Cleanup(func() { _ = set.Apply(nil) })
	return chosen[0]
}

func dial(t *testing.T, network string, port int) net.Conn {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), network, net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	rig.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func wantEcho(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := conn.Write([]byte(text))
	rig.Must(t, err)
	reply := make([]byte, 1<<16)
	size, err := conn.Read(reply)
	if err != nil || string(reply[:size]) != text {
		t.Fatalf("sent %d bytes, and got %d: %v", len(text), size, err)
	}
}

func ignore(vm.Forward, error) {}

func TestApplyOpensAndCloses(t *testing.T) {
	set := newSet(&echoGuest{}, ignore)
	free := open(t, set, "7")
	taken := vm.Forward{Bind: "127.0.0.1", HostPort: free.HostPort, GuestPort: 9}
	if err := set.Apply([]vm.Forward{free, taken}); !errdefs.Is(err, api.CodeAlreadyExists) {
		t.Errorf("two forwards on one port: %v", err)
	}
	conn := dial(t, "tcp", free.HostPort)
	reply := make([]byte, 1)
	if _, err := conn.Read(reply); string(reply) != "7" {
		t.Errorf("reached %q, %v", reply, err)
	}
	_ = set.Apply(nil)
	if _, err := conn.Read(reply); err == nil {
		t.Error("a connection outlived its forward")
	}
	if _, err := choose(nil, free.String()); err != nil {
		t.Errorf("the port is still taken: %v", err)
	}
}

// freePorts replaces the letters A to F in a text with consecutive ports that are free. They lie
// below those that the kernel hands out, so that nothing takes one by chance.
func freePorts(t *testing.T) *strings.Replacer {
	t.Helper()
	for first := 20000; first < 30000; first += 10 {
		ports := fmt.Sprintf("%d-%d:1-6", first, first+5)
		if _, err := choose(nil, ports, ports+"/udp"); err != nil {
			continue
		}
		var pairs []string
		for i, letter := range "ABCDEF" {
			pairs = append(pairs, string(letter), strconv.Itoa(first+i))
		}
		return strings.NewReplacer(pairs...)
	}
	t.Fatal("no ports are free")
	return nil
}

func TestChoose(t *testing.T) {
	ports := freePorts(t)
	open(t, newSet(&echoGuest{}, ignore), ports.Replace("B:7"))
	ofStoppedVM, err := choose(nil, ports.Replace("C:8"))
	rig.Must(t, err)
	for texts, want := range map[string]string{
		"B:80":          "already_exists",
		"C:80":          "already_exists",
		"B-C:80":        "already_exists",
		"D:80 D:81":     "already_exists",
		"A-B:80-81":     "already_exists",
		"8":             "[localhost:C:8]",
		"B-C:80-81/udp": "[localhost:B:80/udp localhost:C:81/udp]",
		"B-F:80 D:81":   "[localhost:E:80 localhost:D:81]",
		"D:53 D:53/udp": "[localhost:D:53 localhost:D:53/udp]",
	} {
		chosen, err := choose(ofStoppedVM, strings.Fields(ports.Replace(texts))...)
		got := fmt.Sprint(chosen)
		if err != nil {
			got = string(errdefs.From(err).Code)
		}
		rig.Equal(t, texts, got, ports.Replace(want))
	}
}

func TestFailuresAreNotReportedEachTime(t *testing.T) {
	var reports atomic.Int64
	set := newSet(&echoGuest{}, func(vm.Forward, error) { reports.Add(1) })
	forward := open(t, set, strconv.Itoa(closedPort))
	const clients = 20
	for range clients {
		// The reset may come before the connection is known to be made.
		if conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", forward.Address()); err == nil {
			_, _ = io.ReadAll(conn)
			_ = conn.Close()
		}
	}
	if got := reports.Load(); got == 0 || got == clients {
		t.Errorf("%d clients caused %d reports", clients, got)
	}
}

func TestEachUDPClientGetsItsOwnReplies(t *testing.T) {
	guest := &echoGuest{}
	set := newSet(guest, ignore)
	port := open(t, set, "7/udp").HostPort
	first := dial(t, "udp", port)
	second := dial(t, "udp", port)
	for _, text := range []string{"one", "", strings.Repeat("x", 65507)} {
		wantEcho(t, first, text)
		wantEcho(t, second, "other")
	}
	rig.Equal(t, "flows", guest.openFlows.Load(), 2)
	rig.Must(t, set.Apply(nil))
	rig.Eventually(t, "the flows end with the forward", func() bool { return guest.openFlows.Load() == 0 })
}

func TestANewUDPClientEndsTheQuietestFlow(t *testing.T) {
	guest := &echoGuest{}
	set := newSet(guest, ignore)
	port := open(t, set, "127.0.0.1::7/udp").HostPort
	steady := dial(t, "udp", port)
	flowOfSteady := func() *flow {
		set.udp.mu.Lock()
		defer set.udp.mu.Unlock()
		for client, f := range set.udp.flows {
			if client.remote == netip.MustParseAddrPort(steady.LocalAddr().String()) {
				return f
			}
		}
		return nil
	}
	wantEcho(t, steady, "first")
	before := flowOfSteady()
	for range 2 * maxFlows {
		wantEcho(t, dial(t, "udp", port), "brief")
		wantEcho(t, steady, "again")
	}
	rig.Equal(t, "the steady client has kept its flow", before != nil && flowOfSteady() == before, true)
	rig.Eventually(t, "the flows are bounded", func() bool { return guest.openFlows.Load() == maxFlows })
}

func TestAnIdleFlowEnds(t *testing.T) {
	guest := &echoGuest{}
	set := newSet(guest, ignore)
	set.udp.idleTimeout = 500 * time.Millisecond
	client := dial(t, "udp", open(t, set, "7/udp").HostPort)
	wantEcho(t, client, "before")
	rig.Eventually(t, "the flow ends", func() bool { return guest.openFlows.Load() == 0 })
	wantEcho(t, client, "after")
}

func TestAFlowQueuesABoundedAmount(t *testing.T) {
	f := &flow{queue: make(chan []byte, maxQueuedDatagrams)}
	for range 100 {
		f.enqueue(make([]byte, 60000))
	}
	rig.Equal(t, "large datagrams that wait", len(f.queue), maxQueuedBytes/60000)
	for range 1000 {
		f.enqueue(nil)
	}
	rig.Equal(t, "all datagrams that wait", len(f.queue), maxQueuedDatagrams)
}
