package wire_test

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

type countingConn struct {
	net.Conn
	writes atomic.Int32
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// sessions returns the two ends of a session, and the connection under the host's.
func sessions(t *testing.T) (host, guest *yamux.Session, line *countingConn) {
	hostEnd, guestEnd := net.Pipe()
	line = &countingConn{Conn: hostEnd}
	host, err := wire.HostSession(wire.NewOwningCarrier(line))
	rig.Must(t, err)
	guest, err = wire.GuestSession(wire.NewOwningCarrier(guestEnd))
	rig.Must(t, err)
	t.Cleanup(func() {
		_ = host.Close()
		_ = guest.Close()
	})
	return host, guest, line
}

func TestAStreamAndItsRequestReachTheGuestInOneWrite(t *testing.T) {
	host, guest, line := sessions(t)
	stream, err := host.OpenStream()
	rig.Must(t, err)
	_, err = io.WriteString(stream, "request")
	rig.Must(t, err)

	accepted, err := guest.AcceptStream()
	rig.Must(t, err)
	request := make([]byte, len("request"))
	_, err = io.ReadFull(accepted, request)
	rig.Must(t, err)
	rig.Equal(t, "the request", string(request), "request")
	rig.Equal(t, "writes", line.writes.Load(), 1)
}

func TestSilentStreamsDoNotUseUpTheBacklog(t *testing.T) {
	host, guest, _ := sessions(t)
	count := 3*yamux.DefaultConfig().AcceptBacklog + 1
	go func() {
		for {
			if _, err := guest.AcceptStream(); err != nil {
				return
			}
		}
	}()
	var last *yamux.Stream
	for range count {
		var err error
		last, err = host.OpenStream()
		rig.Must(t, err)
	}
	rig.Must(t, last.Close())
	rig.Eventually(t, "the guest has them all", func() bool { return guest.NumStreams() == count })
}
