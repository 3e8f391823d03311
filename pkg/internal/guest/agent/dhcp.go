package agent

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// This is as much of DHCP (RFC 2131) as a guest on a bridged network needs. A
// full library would cost every other guest time at each boot.

// The layout of a message.
const (
	dhcpOffsetID       = 4
	dhcpOffsetFlags    = 10
	dhcpOffsetAddress  = 16
	dhcpOffsetHardware = 28
	dhcpOffsetCookie   = 236
	dhcpCookie         = "\x63\x82\x53\x63"
	dhcpMinSize        = 300
)

// The types of message.
const (
	dhcpDiscover = 1
	dhcpOffer    = 2
	dhcpRequest  = 3
	dhcpAck      = 5
)

// The options.
const (
	optionPad       = 0
	optionMask      = 1
	optionRouter    = 3
	optionDNS       = 6
	optionRequested = 50
	optionLease     = 51
	optionType      = 53
	optionServer    = 54
	optionWanted    = 55
	optionEnd       = 255
)

const dhcpTimeout = 3 * time.Second

// lease is a configuration, and how long it holds.
type lease struct {
	network  wire.Network
	duration time.Duration
}

// dhcpReply is a server's message.
type dhcpReply struct {
	address netip.Addr
	options map[byte][]byte
}

// acquireLease asks server, usually the broadcast address, for a lease.
func acquireLease(conn net.PacketConn, server net.Addr, hardware net.HardwareAddr) (lease, error) {
	id := rand.Uint32()
	exchange := func(send, expect byte, options []byte) (dhcpReply, error) {
		if err := conn.SetDeadline(time.Now().Add(dhcpTimeout)); err != nil {
			return dhcpReply{}, err
		}
		if _, err := conn.WriteTo(dhcpMessage(id, hardware, send, options), server); err != nil {
			return dhcpReply{}, err
		}
		for packet := make([]byte, 1500); ; {
			n, _, err := conn.ReadFrom(packet)
			if err != nil {
				return dhcpReply{}, err
			}
			if reply, ok := parseDHCPReply(packet[:n], id); ok && slices.Equal(reply.options[optionType], []byte{expect}) {
				return reply, nil
			}
		}
	}
	offer, err := exchange(dhcpDiscover, dhcpOffer, nil)
	if err != nil {
		return lease{}, err
	}
	choice := slices.Concat(dhcpOption(optionRequested, offer.address.AsSlice()...), dhcpOption(optionServer, offer.options[optionServer]...))
	ack, err := exchange(dhcpRequest, dhcpAck, choice)
	if err != nil {
		return lease{}, err
	}
	return ack.lease()
}

func dhcpOption(code byte, value ...byte) []byte {
	return append([]byte{code, byte(len(value))}, value...)
}

func dhcpMessage(id uint32, hardware net.HardwareAddr, kind byte, options []byte) []byte {
	const request, ethernet, replyByBroadcast = 1, 1, 0x80
	header := make([]byte, dhcpOffsetCookie)
	header[0], header[1], header[2], header[dhcpOffsetFlags] = request, ethernet, byte(len(hardware)), replyByBroadcast
	binary.BigEndian.PutUint32(header[dhcpOffsetID:], id)
	copy(header[dhcpOffsetHardware:], hardware)
	message := slices.Concat(header, []byte(dhcpCookie), dhcpOption(optionType, kind),
		dhcpOption(optionWanted, optionMask, optionRouter, optionDNS), options, []byte{optionEnd})
	return append(message, make([]byte, max(0, dhcpMinSize-len(message)))...)
}

func parseDHCPReply(packet []byte, id uint32) (dhcpReply, bool) {
	const start = dhcpOffsetCookie + len(dhcpCookie)
	if len(packet) < start || binary.BigEndian.Uint32(packet[dhcpOffsetID:]) != id || string(packet[dhcpOffsetCookie:start]) != dhcpCookie {
		return dhcpReply{}, false
	}
	reply := dhcpReply{netip.AddrFrom4([4]byte(packet[dhcpOffsetAddress:])), map[byte][]byte{}}
	for rest := packet[start:]; len(rest) > 0 && rest[0] != optionEnd; {
		if rest[0] == optionPad {
			rest = rest[1:]
			continue
		}
		if len(rest) < 2 || len(rest) < 2+int(rest[1]) {
			return dhcpReply{}, false
		}
		end := 2 + int(rest[1])
		reply.options[rest[0]], rest = rest[2:end], rest[end:]
	}
	return reply, true
}

func (r dhcpReply) addresses(option byte) (addresses []netip.Addr) {
	for raw := r.options[option]; len(raw) >= 4; raw = raw[4:] {
		addresses = append(addresses, netip.AddrFrom4([4]byte(raw)))
	}
	return addresses
}

func (r dhcpReply) lease() (lease, error) {
	bits, size := net.IPMask(r.options[optionMask]).Size()
	if size != 32 || len(r.options[optionLease]) != 4 {
		return lease{}, errors.New("the lease lacks a subnet mask or a duration")
	}
	granted := lease{
		network:  wire.Network{Address: netip.PrefixFrom(r.address, bits), DNS: r.addresses(optionDNS)},
		duration: time.Duration(binary.BigEndian.Uint32(r.options[optionLease])) * time.Second,
	}
	if routers := r.addresses(optionRouter); len(routers) > 0 {
		granted.network.Gateway = routers[0]
	}
	return granted, nil
}
