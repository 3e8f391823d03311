package agent

import (
	"context"
	"net"
	"os"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"
)

// startDHCP keeps an interface configured until it is stopped. It returns after
// the first try, so that commands find the network up where there is one.
func startDHCP(name string) (stop context.CancelFunc, err error) {
	if err := setLinkUp(name, true); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	next := renewLease(ctx, name)
	go func() {
		for {
			select {
			case <-time.After(next):
				next = renewLease(ctx, name)
			case <-ctx.Done():
				return
			}
		}
	}()
	return stop, nil
}

// renewLease asks for a lease and applies it. It returns the time until the next try.
func renewLease(ctx context.Context, name string) time.Duration {
	const minInterval = 10 * time.Second
	const doing = "asking for an address by DHCP"
	granted, err := broadcastForLease(name)
	if err != nil {
		logError(doing, err)
		return minInterval
	}
	// After a stop, the interface may already have another configuration.
	if ctx.Err() == nil {
		if err := configure(name, granted.network); err != nil {
			logError(doing, err)
		}
	}
	return max(granted.duration/2, minInterval)
}

func broadcastForLease(name string) (lease, error) {
	device, err := net.InterfaceByName(name)
	if err != nil {
		return lease{}, err
	}
	conn, err := listenAsClient(name)
	if err != nil {
		return lease{}, err
	}
	defer conn.Close()
	servers := &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ServerPort}
	return acquireLease(conn, servers, device.HardwareAddr)
}

// listenAsClient makes its socket itself, since net.ListenConfig would link a DNS resolver.
func listenAsClient(device string) (net.PacketConn, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), "dhcp")
	defer socket.Close()
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BROADCAST, 1); err != nil {
		return nil, os.NewSyscallError("setsockopt", err)
	}
	// Without a route, a broadcast can be sent only on a socket that is bound to a device.
	if err := unix.BindToDevice(fd, device); err != nil {
		return nil, os.NewSyscallError("setsockopt", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Port: dhcpv4.ClientPort}); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	return net.FilePacketConn(socket)
}
