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

// A UDP flow ends by silence. One to a name server is a single question.
const (
	udpIdle    = time.Minute
	udpIdleDNS = 5 * time.Second
)

// admitUDP handles the first datagram of a flow. When it returns false, the
// stack tells the guest that the port is unreachable.
func (n *Network) admitUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	if !n.flows.pace.Allow() {
		return true
	}
	ctx, cancel := context.WithCancel(n.ctx)
	current := &flow{Flow: egress.Flow{Protocol: egress.UDP, To: destination(id)}, abort: cancel}
	finish := func() {
		cancel()
		n.flows.remove(current)
	}
	var guest net.Conn
	if n.flows.add(current, maxUDPFlows) {
		if _, err := n.flows.check(current); err == nil {
			guest = n.acceptUDP(id, packet)
		}
	}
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

func (n *Network) acceptUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) (guest net.Conn) {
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
	patience := udpIdle
	if current.To.Port() == portDNS {
		patience = udpIdleDNS
	}
	idle := time.AfterFunc(patience, current.abort)
	defer idle.Stop()
	relay := func(dst, src net.Conn) {
		defer current.abort()
		datagram := make([]byte, math.MaxUint16)
		for {
			size, err := src.Read(datagram)
			if errors.Is(err, syscall.ECONNREFUSED) {
				continue // the server may yet come up
			} else if err != nil {
				return
			}
			idle.Reset(patience)
			_, _ = dst.Write(datagram[:size]) // datagrams may be lost
		}
	}
	var relays sync.WaitGroup
	relays.Go(func() { relay(guest, server) })
	relays.Go(func() { relay(server, guest) })
	<-ctx.Done()
	_, _ = guest.Close(), server.Close()
	relays.Wait()
}
