package agent

import (
	"bytes"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// The mock server works on bytes, so that it does not share the client's library.
const (
	dhcpHeaderSize = 240

	typeOffer     = "\x35\x01\x02"
	typeRequest   = "\x35\x01\x03"
	typeAck       = "\x35\x01\x05"
	offeredIP     = "\xc0\x00\x02\x32"
	wantedAddress = "\x32\x04" + offeredIP
	serverID      = "\x36\x04\xc0\x00\x02\x01"
	subnetMask    = "\x01\x04\xff\xff\xff\x00"
	oneRouter     = "\x03\x04\xc0\x00\x02\x01"
	twoResolvers  = "\x06\x08\xc0\x00\x02\x01\xc0\x00\x02\x02"
	oneHour       = "\x33\x04\x00\x00\x0e\x10"

	fullLease = subnetMask + oneRouter + twoResolvers + oneHour
)

// grant acknowledges a request for its own offer, and answers all else with that offer.
func grant(request []byte, options string) []byte {
	has := func(option string) bool { return bytes.Contains(request[dhcpHeaderSize:], []byte(option)) }
	kind := typeOffer
	if has(typeRequest) && has(wantedAddress) && has(serverID) {
		kind = typeAck
	}
	reply := slices.Clone(request[:dhcpHeaderSize])
	reply[0] = 2 // BOOTREPLY
	copy(reply[16:], offeredIP)
	return append(reply, kind+"\x00"+serverID+options+"\xff"...)
}

func listenOnLoopback(t *testing.T) net.PacketConn {
	t.Helper()
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// leaseFromMock asks a server that grants options. Noise and a reply to another client come
// before each of its replies.
func leaseFromMock(t *testing.T, options string) (lease, error) {
	t.Helper()
	server := listenOnLoopback(t)
	go func() {
		packet := make([]byte, 1500)
		for {
			n, from, err := server.ReadFrom(packet)
			if err != nil {
				return
			}
			if asksForBroadcast := packet[10]&0x80 != 0; !asksForBroadcast {
				continue
			}
			toAnother := grant(packet[:n], "")
			toAnother[4]++ // the transaction's id
			_, _ = server.WriteTo([]byte("noise"), from)
			_, _ = server.WriteTo(toAnother, from)
			_, _ = server.WriteTo(grant(packet[:n], options), from)
		}
	}()
	return acquireLease(listenOnLoopback(t), server.LocalAddr(), net.HardwareAddr{2, 0, 0, 0, 0, 1})
}

func TestLease(t *testing.T) {
	router := netip.MustParseAddr("192.0.2.1")
	want := lease{
		network: wire.Network{
			Address: netip.MustParsePrefix("192.0.2.50/24"),
			Gateway: router,
			DNS:     []netip.Addr{router, router.Next()},
		},
		duration: time.Hour,
	}
	if got, err := leaseFromMock(t, fullLease); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestALeaseNeedsAMaskAndADuration(t *testing.T) {
	for _, options := range []string{subnetMask, oneHour} {
		if got, err := leaseFromMock(t, options); err == nil {
			t.Errorf("with only %q, got %+v", options, got)
		}
	}
	if _, err := leaseFromMock(t, subnetMask+oneHour); err != nil {
		t.Errorf("with both: %v", err)
	}
}

func FuzzDHCPReply(f *testing.F) {
	discover, err := dhcpv4.NewDiscovery(net.HardwareAddr{2, 0, 0, 0, 0, 1})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(grant(discover.ToBytes(), fullLease))
	f.Fuzz(func(t *testing.T, packet []byte) {
		reply, err := dhcpv4.FromBytes(packet)
		if err != nil {
			return
		}
		if granted, err := leaseOf(reply); err == nil && !granted.network.Address.IsValid() {
			t.Fatalf("got %+v", granted)
		}
	})
}
