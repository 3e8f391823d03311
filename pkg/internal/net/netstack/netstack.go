// Package netstack is a VM's private network, in user space. It takes the
// guest's Ethernet frames, answers ARP, DHCP and DNS itself, and terminates every
// TCP and UDP flow in gVisor's stack. It then opens a matching connection from the
// host through an egress.Gate, and copies between the two.
package netstack

import (
	"context"
	"net"
	"sync"

	"golang.org/x/time/rate"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/secret"
)

// The limits of one VM.
const (
	maxTCPFlows    = 2048
	maxUDPFlows    = 512
	maxHandshakes  = 512
	flowsPerSecond = 1000

	maxLookups       = 128
	lookupsPerSecond = 500
)

// Config is what a Network is made of.
type Config struct {
	// Frames carries one Ethernet frame a read or write. The Network closes it.
	Frames  net.Conn
	MTU     int
	Gate    *egress.Gate
	Secrets *secret.Injector
}

// Network serves one guest. Until the guest sends a packet, it is one goroutine
// and no timer.
type Network struct {
	gate    *egress.Gate
	secrets *secret.Injector
	link    *link
	flows   flows
	names   nameServer

	ctx     context.Context
	cancel  context.CancelFunc
	reading sync.WaitGroup
	// stack belongs to the goroutine that reads frames.
	stack *stack.Stack
}

// Serve starts to answer the guest, under the gate's policy.
func Serve(config Config) *Network {
	n := &Network{
		gate:    config.Gate,
		secrets: config.Secrets,
		link:    &link{frames: config.Frames, mtu: config.MTU},
		flows: flows{
			gate:    config.Gate,
			limiter: rate.NewLimiter(flowsPerSecond, 2*flowsPerSecond),
		},
		names: newNameServer(config.Gate),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.reading.Go(n.readFrames)
	return n
}

// SetPolicy changes the rules, and ends the flows that the new ones forbid.
func (n *Network) SetPolicy(policy egress.Policy) {
	n.gate.SetPolicy(policy)
	n.flows.recheck()
}

// Traffic returns how many bytes the guest has received and sent.
func (n *Network) Traffic() (received, sent uint64) {
	return n.link.toGuest.Load(), n.link.fromGuest.Load()
}

// Close ends every flow.
func (n *Network) Close() {
	n.cancel()
	_ = n.link.frames.Close()
	n.reading.Wait()
	if n.stack != nil {
		n.stack.Close()
	}
}
