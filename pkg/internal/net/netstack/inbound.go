package netstack

import (
	"context"
	"net"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/net/egress"
)

// Dial connects from the gateway to a TCP port of a guest that has no agent to
// ask. The guest's first packet says that it is there, and at which MAC address.
func (n *Network) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	// guestMAC is stored after n.stack is set. So once it is there, n.stack is safe to read.
	if n.link.guestMAC.Load() == nil {
		return nil, errdefs.New(api.CodeUnavailable, "the guest has not joined its network yet")
	}
	guest := tcpip.FullAddress{NIC: nic, Addr: fromAddr(egress.GuestAddr().Addr()), Port: port}
	conn, err := gonet.DialContextTCP(ctx, n.stack, guest, ipv4.ProtocolNumber)
	if err != nil {
		return nil, errdefs.New(api.CodeUnavailable, "port %d of the guest: %w", port, err)
	}
	return conn, nil
}
