package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// card is the guest's network card, as the host last had it configured.
type card struct {
	// applied is the encoded configuration, and nil while the link is down.
	applied  []byte
	stopDHCP context.CancelFunc
}

// apply leaves an unchanged configuration alone, with whatever the guest's own
// programs have made of it.
func (c *card) apply(network *wire.Network) error {
	var wanted []byte
	if network != nil {
		wanted = wire.Marshal(network)
	}
	if bytes.Equal(wanted, c.applied) {
		return nil
	}
	if c.stopDHCP != nil {
		c.stopDHCP()
	}
	if err := c.reconfigure(network); err != nil {
		return err
	}
	c.applied = wanted
	return nil
}

func (c *card) reconfigure(network *wire.Network) error {
	name, err := findCard()
	if err != nil {
		return err
	}
	if network == nil {
		return setLinkUp(name, false)
	}
	if network.DHCP {
		c.stopDHCP, err = startDHCP(name)
		return err
	}
	// Mirage's own network has no IPv6, and each fork would spend time looking for it.
	writeSetting("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", "1")
	return configure(name, *network)
}

func setLinkUp(name string, up bool) error {
	return withInterface(name, func(i netInterface) error { return i.setUp(up) })
}

// findCard returns the name of the first interface that is a device. Under
// udev that is not eth0.
func findCard() (string, error) {
	const interfaces = "/sys/class/net/"
	entries, err := os.ReadDir(interfaces)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if unix.Access(interfaces+entry.Name()+"/device", unix.F_OK) == nil {
			return entry.Name(), nil
		}
	}
	return "", errdefs.New(api.CodeNotFound, "the guest has no network card")
}

// configure gives an interface a fixed address, a default route and resolvers.
func configure(name string, network wire.Network) error {
	if !network.Address.Addr().Is4() {
		return errdefs.New(api.CodeInvalidArgument,
			"%s is not an IPv4 address with a prefix", network.Address)
	}
	err := withInterface(name, func(i netInterface) error {
		if network.MTU > 0 {
			if err := i.setMTU(network.MTU); err != nil {
				return fmt.Errorf("setting an MTU of %d: %w", network.MTU, err)
			}
		}
		if err := i.setAddress(network.Address); err != nil {
			return err
		}
		if err := i.setUp(true); err != nil {
			return err
		}
		return i.setGateway(network.Gateway)
	})
	if err != nil {
		return err
	}
	if len(network.DNS) > 0 {
		setResolvers(network.DNS)
	}
	return nil
}

// setResolvers only logs a failure, since it takes commands to repair a full disk.
func setResolvers(servers []netip.Addr) {
	if err := writeResolvConf("/", servers); err != nil {
		logError("setting the resolvers", err)
	}
}

// netInterface configures an interface by ioctl, which for IPv4 does all that
// netlink would with a fraction of the code.
type netInterface struct {
	name   string
	socket int
}

func withInterface(name string, act func(netInterface) error) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	return act(netInterface{name: name, socket: socket})
}

func (i netInterface) request(code uint, fill func(*unix.Ifreq)) error {
	request, err := unix.NewIfreq(i.name)
	if err != nil {
		return err
	}
	fill(request)
	return unix.IoctlIfreq(i.socket, code, request)
}

func (i netInterface) setUp(up bool) error {
	flags := uint16(unix.IFF_BROADCAST | unix.IFF_MULTICAST)
	if up {
		flags |= unix.IFF_UP
	}
	return i.request(unix.SIOCSIFFLAGS, func(r *unix.Ifreq) { r.SetUint16(flags) })
}

func (i netInterface) setAddress(prefix netip.Prefix) error {
	if err := i.setIPv4(unix.SIOCSIFADDR, prefix.Addr().AsSlice()); err != nil {
		return err
	}
	return i.setIPv4(unix.SIOCSIFNETMASK, net.CIDRMask(prefix.Bits(), 32))
}

func (i netInterface) setIPv4(code uint, address []byte) error {
	return i.request(code, func(r *unix.Ifreq) {
		_ = r.SetInet4Addr(address) // It fails only for a length other than four.
	})
}

func (i netInterface) setMTU(mtu int) error {
	return i.request(unix.SIOCSIFMTU, func(r *unix.Ifreq) { r.SetUint32(uint32(mtu)) })
}

// routeEntry is the kernel's struct rtentry.
type routeEntry struct {
	_                          uint64
	destination, gateway, mask unix.RawSockaddrInet4
	flags                      uint16
	_                          [62]byte
}

func (i netInterface) setGateway(gateway netip.Addr) error {
	if !gateway.Is4() {
		return nil
	}
	anyAddress := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := routeEntry{
		destination: anyAddress,
		gateway:     unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: gateway.As4()},
		mask:        anyAddress,
		flags:       unix.RTF_UP | unix.RTF_GATEWAY,
	}
	err := ioctl(i.socket, unix.SIOCADDRT, unsafe.Pointer(&route))
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding a route through %s: %w", gateway, err)
	}
	return nil
}
