package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// Every guest has the same private network, so a fork needs no new address.

// GatewayAddr is the guest's router and name server.
func GatewayAddr() netip.Addr { return netip.AddrFrom4([4]byte{192, 168, 127, 1}) }

// GuestAddr is the guest's own address, with the length of its network.
func GuestAddr() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, 127, 2}), 24)
}

// HostAddr is the address of HostName.
func HostAddr() netip.Addr { return netip.AddrFrom4([4]byte{192, 168, 127, 254}) }

// class is a kind of address. Its value finishes the sentence "It is …".
type class string

const (
	public     class = "a public address"
	private    class = "a private address"
	hostsOwn   class = "an address of the host"
	metadata   class = "a cloud's metadata address"
	unroutable class = "not an address that a guest can dial"
)

// narrowBlock is the shortest prefix with which a rule opens private addresses. A wider
// rule opens only public ones, so that 0.0.0.0/0:22 means "SSH to the internet".
const narrowBlock = 7

// nat64 holds the IPv6 addresses that lead to the IPv4 address in their last four bytes.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

type classBlock struct {
	netip.Prefix
	class class
}

// classBlocks is searched in order. 198.18.0.0/15 counts as public because some
// VPN clients answer every name from it.
var classBlocks = sync.OnceValue(func() (blocks []classBlock) {
	add := func(class class, prefixes ...string) {
		for _, prefix := range prefixes {
			blocks = append(blocks, classBlock{netip.MustParsePrefix(prefix), class})
		}
	}
	add(metadata,
		"169.254.169.254/32", "169.254.170.0/24", "100.100.100.200/32", "168.63.129.16/32",
		"192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128")
	add(unroutable,
		"0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32",
		GuestAddr().Masked().String())
	add(private,
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16",
		"192.0.0.0/24", "240.0.0.0/4", "fc00::/7", "2001::/32", "2002::/16")
	add(public, "0.0.0.0/0", "2000::/3")
	return blocks
})

// classify says what kind of address addr is anywhere in the world.
func classify(addr netip.Addr) class {
	addr = addr.Unmap()
	if nat64.Contains(addr.WithZone("")) {
		raw := addr.As16()
		addr = netip.AddrFrom4([4]byte(raw[12:]))
	}
	for _, block := range classBlocks() {
		if block.Contains(addr) {
			return block.class
		}
	}
	return unroutable
}

// opens reports whether an address rule covers a destination of that class.
func (r Rule) opens(to netip.AddrPort, class class) bool {
	if !r.block.Contains(to.Addr()) || !r.hasPort(to.Port()) {
		return false
	}
	switch class {
	case public:
		return true
	case private, hostsOwn:
		return r.block.Bits() >= narrowBlock
	case metadata:
		return r.block.IsSingleIP()
	default:
		return false
	}
}

// OpensPrivate reports whether the rule opens what the public mode keeps closed: the
// host, a private network or a metadata service. A rule with a name can do that only for
// HostName. If the host's addresses cannot be listed, the answer is yes.
func (r Rule) OpensPrivate() bool {
	if r.Named() || r.block.Bits() < narrowBlock {
		return r.name == HostName
	}
	closed := []netip.Prefix{nat64} // it can lead to a private IPv4 address
	for _, block := range classBlocks() {
		if block.class == private || block.class == metadata {
			closed = append(closed, block.Prefix)
		}
	}
	own, err := interfaceAddresses()
	if err != nil {
		return true
	}
	for _, addr := range own {
		closed = append(closed, netip.PrefixFrom(addr, min(addr.BitLen(), 64)))
	}
	return slices.ContainsFunc(closed, r.block.Overlaps)
}

// ownAddresses remembers the host's addresses for a moment: asking costs more
// than a connection does, and they change when a VPN comes up.
type ownAddresses struct {
	list func() ([]netip.Addr, error)

	mu    sync.Mutex
	addrs []netip.Addr
	asked time.Time
}

const ownAddressesLifetime = time.Second

// contains reports whether addr is the host's. If the addresses cannot be listed it says
// yes, which refuses the connection.
func (o *ownAddresses) contains(addr netip.Addr) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.asked) > ownAddressesLifetime {
		addrs, err := o.list()
		if err != nil {
			return true
		}
		o.addrs = addrs
		o.asked = time.Now()
	}
	return slices.ContainsFunc(o.addrs, func(own netip.Addr) bool {
		if own == addr {
			return true
		}
		// With IPv6, the host's neighbours and its own future addresses look public, so its
		// whole /64 counts as the host's.
		return own.Is6() && classify(own) == public && netip.PrefixFrom(own, 64).Contains(addr)
	})
}

func interfaceAddresses() ([]netip.Addr, error) {
	assigned, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, entry := range assigned {
		if prefix, err := netip.ParsePrefix(entry.String()); err == nil {
			addrs = append(addrs, prefix.Addr().Unmap())
		}
	}
	return addrs, err
}
