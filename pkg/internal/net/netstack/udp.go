package netstack

import (
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

// A UDP flow ends when it has been silent for this long. A flow to a name server is usually
// a single question, so it gets less time.
const (
	udpIdleTimeout = time.Minute
	dnsIdleTimeout = 5 * time.Second
)

// admitUDP handles the first datagram of a flow. When it returns false, the
// stack tells the guest that the port is unreachable.
func (n *Network) admitUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	if !n.flows.limiter.Allow() {
		return true // dropped without an answer
	}
	ctx, cancel := context.WithCancel(n.ctx)
	current := &flow{Flow: egress.Flow{Protocol: egress.UDP, To: destination(id)}, abort: cancel}
	finish := func() {
		cancel()
		n.flows.remove(current)
	}
	if !n.flows.add(current, maxUDPFlows) {
		finish()
		return false
	}
	if _, err := n.flows.check(current); err != nil {
		finish()
		return false
	}
	guest := n.acceptUDP(id, packet)
	if guest == nil {
		finish()
		return false
	}
	go func() {
		defer finish()
		defer guest.Close()
		if server, err := n.gate.Dial(ctx, current.Flow); err == nil {
			relayDatagrams(ctx, current, guest, server)
		}
	}()
	return true
}

// acceptUDP returns the guest's side of the flow that packet begins, or nil if that fails.
func (n *Network) acceptUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) net.Conn {
	var guest net.Conn
	udp.NewForwarder(n.stack, func(request *udp.ForwarderRequest) bool {
		var events waiter.Queue
		if endpoint, err := request.CreateEndpoint(&events); err == nil {
			guest = gonet.NewUDPConn(&events, endpoint)
		}
		return guest != nil
	}).HandlePacket(id, packet)
	return guest
}

func relayDatagrams(ctx context.Context, current *flow, guest, server net.Conn) {
	timeout := udpIdleTimeout
	if current.To.Port() == portDNS {
		timeout = dnsIdleTimeout
	}
	idle := time.AfterFunc(timeout, current.abort)
	defer idle.Stop()
	relay := func(dst, src net.Conn) {
		defer current.abort()
		datagram := make([]byte, math.MaxUint16)
		for {
			size, err := src.Read(datagram)
			if errors.Is(err, syscall.ECONNREFUSED) {
				continue // the server may yet come up
			}
			if err != nil {
				return
			}
			idle.Reset(timeout)
			_, _ = dst.Write(datagram[:size]) // datagrams may be lost
		}
	}
	var relays sync.WaitGroup
	relays.Go(func() { relay(guest, server) })
	relays.Go(func() { relay(server, guest) })
	<-ctx.Done()
	_ = guest.Close()
	_ = server.Close()
	relays.Wait()
}
