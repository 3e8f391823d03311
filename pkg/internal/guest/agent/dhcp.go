package agent

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// dhcpTimeout is how long a server has for each of its two replies.
	dhcpTimeout = 3 * time.Second
	// maxDHCPReply is the size of an Ethernet packet.
	maxDHCPReply = 1500
)

// lease is a network configuration, and how long it is valid.
type lease struct {
	network  wire.Network
	duration time.Duration
}

// acquireLease asks server, usually the broadcast address, for a lease. It takes the first offer.
//
// It does not use the library's client, nclient4, which would link a module for packet sockets
// into the agent. Replies are asked for by broadcast, so a UDP socket receives them before the
// guest has an address.
func acquireLease(conn net.PacketConn, server net.Addr, hardware net.HardwareAddr) (lease, error) {
	message, err := dhcpv4.New(
		dhcpv4.WithMessageType(dhcpv4.MessageTypeDiscover),
		dhcpv4.WithHwAddr(hardware),
		dhcpv4.WithBroadcast(true),
		dhcpv4.WithRequestedOptions(
			dhcpv4.OptionSubnetMask, dhcpv4.OptionRouter, dhcpv4.OptionDomainNameServer),
	)
	if err != nil {
		return lease{}, err
	}
	offer, err := exchangeDHCP(conn, server, message, dhcpv4.MessageTypeOffer)
	if err != nil {
		return lease{}, err
	}

	// The request repeats the first message, and names the offer that it accepts.
	message.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeRequest))
	message.UpdateOption(dhcpv4.OptRequestedIPAddress(offer.YourIPAddr))
	dhcpv4.WithOptionCopied(offer, dhcpv4.OptionServerIdentifier)(message)
	ack, err := exchangeDHCP(conn, server, message, dhcpv4.MessageTypeAck)
	if err != nil {
		return lease{}, err
	}
	return leaseOf(ack)
}

// exchangeDHCP sends a message, and waits for a reply to it of the wanted type. It skips all
// other packets, since replies to other clients are broadcast too.
func exchangeDHCP(
	conn net.PacketConn, server net.Addr, message *dhcpv4.DHCPv4, wanted dhcpv4.MessageType,
) (*dhcpv4.DHCPv4, error) {
	if err := conn.SetDeadline(time.Now().Add(dhcpTimeout)); err != nil {
		return nil, err
	}
	if _, err := conn.WriteTo(message.ToBytes(), server); err != nil {
		return nil, err
	}
	packet := make([]byte, maxDHCPReply)
	for {
		n, _, err := conn.ReadFrom(packet)
		if err != nil {
			return nil, err
		}
		reply, err := dhcpv4.FromBytes(packet[:n])
		if err == nil && reply.TransactionID == message.TransactionID && reply.MessageType() == wanted {
			return reply, nil
		}
	}
}

func leaseOf(ack *dhcpv4.DHCPv4) (lease, error) {
	const noDuration = -1
	duration := ack.IPAddressLeaseTime(noDuration)
	prefixBits, maskBits := ack.SubnetMask().Size()
	if maskBits != 32 || duration == noDuration {
		return lease{}, errors.New("the lease lacks a subnet mask or a duration")
	}
	network := wire.Network{Address: netip.PrefixFrom(ipv4Of(ack.YourIPAddr), prefixBits)}
	if routers := ack.Router(); len(routers) > 0 {
		network.Gateway = ipv4Of(routers[0])
	}
	for _, server := range ack.DNS() {
		network.DNS = append(network.DNS, ipv4Of(server))
	}
	return lease{network: network, duration: duration}, nil
}

func ipv4Of(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip.To4()) // Every address in a DHCP message is IPv4.
	return address
}
