package agent

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// startDHCP keeps an interface configured until it is stopped. It returns after
// the first try, so that commands find the network up where there is one.
func startDHCP(name string) (stop context.CancelFunc, err error) {
	if err := withInterface(name, func(i netInterface) error { return i.setUp(true) }); err != nil {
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

// renewLease returns the time until it is due again.
func renewLease(ctx context.Context, name string) time.Duration {
	const retry = 10 * time.Second
	granted, err := broadcastForLease(ctx, name)
	if err == nil && ctx.Err() == nil {
		err = configure(name, granted.network)
	}
	if err != nil {
		logError("asking for an address by DHCP", err)
	}
	return max(granted.duration/2, retry)
}

func broadcastForLease(ctx context.Context, name string) (lease, error) {
	device, err := net.InterfaceByName(name)
	if err != nil {
		return lease{}, err
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), name) }), err)
	}}
	conn, err := config.ListenPacket(ctx, "udp4", ":68")
	if err != nil {
		return lease{}, err
	}
	defer conn.Close()
	return acquireLease(conn, &net.UDPAddr{IP: net.IPv4bcast, Port: 67}, device.HardwareAddr)
}
