package agentclient

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// DatagramConn is a UDP socket in the guest that talks to one port there.
type DatagramConn interface {
	io.Closer
	WriteDatagram(datagram []byte) error
	// ReadDatagram returns bytes that last until the next read.
	ReadDatagram() ([]byte, error)
}

// DialUDP is Dial for a UDP port. That nothing listens there is the error of a later read.
func (c *Client) DialUDP(ctx context.Context, port int) (DatagramConn, error) {
	stream, err := connectExchange(ctx, c, wire.CallDialUDP, wire.Dial{Port: port})
	if err != nil {
		return nil, err
	}
	return stream, nil
}
