package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

// Port is a serial port, or anything else that outlives the sessions on it.
type Port interface {
	io.ReadWriter
	SetDeadline(time.Time) error
}

// Carrier is the connection under one session.
type Carrier struct {
	// Reader may hold bytes that arrived with the handshake.
	*bufio.Reader
	io.Writer
	release func() error
}

// NewOwningCarrier returns a carrier that closes conn when its session ends.
func NewOwningCarrier(conn io.ReadWriteCloser) *Carrier {
	return &Carrier{Reader: bufio.NewReader(conn), Writer: conn, release: conn.Close}
}

// NewBorrowingCarrier returns a carrier that leaves port open for the next session. Closing
// it only interrupts its reads and writes.
func NewBorrowingCarrier(port Port) (*Carrier, error) {
	interrupt := func() error { return port.SetDeadline(time.Unix(1, 0)) }
	carrier := &Carrier{Reader: bufio.NewReader(port), Writer: port, release: interrupt}
	// The last carrier's Close has left a deadline in the past.
	return carrier, port.SetDeadline(time.Time{})
}

// Close releases the connection.
func (c *Carrier) Close() error { return c.release() }

// HostSession multiplexes the host's end of a carrier.
func HostSession(carrier *Carrier) (*yamux.Session, error) {
	guarded := &guardedCarrier{packedCarrier: packedCarrier{Carrier: carrier}}
	return yamux.Client(guarded, muxConfig())
}

// GuestSession multiplexes the guest's end of a carrier.
func GuestSession(carrier *Carrier) (*yamux.Session, error) {
	return yamux.Server(&packedCarrier{Carrier: carrier}, muxConfig())
}

// muxConfig has no keep-alive and no time-out on a live stream: a paused guest
// is not a dead one, and an idle one must cost nothing.
func muxConfig() *yamux.Config {
	const never = 100 * 365 * 24 * time.Hour
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = never
	config.StreamOpenTimeout = 0
	config.MaxStreamWindowSize = 1 << 20
	config.LogOutput = io.Discard
	return config
}

// muxHeader is the header of a frame, as yamux's specification lays it out.
type muxHeader []byte

const (
	muxHeaderSize = 12
	muxTypeData   = 0
	muxTypePing   = 2
	muxFlagSYN    = 1
)

func (h muxHeader) isPing() bool      { return h[1] == muxTypePing }
func (h muxHeader) opensStream() bool { return h[3]&muxFlagSYN != 0 }

func (h muxHeader) bodySize() int {
	if h[1] != muxTypeData {
		return 0
	}
	return int(binary.BigEndian.Uint32(h[8:]))
}

// packedCarrier joins what yamux writes apart: a header and a small body, and the opening of a
// stream and its first frame. Each write across the hypervisor costs far more than the copy.
type packedCarrier struct {
	*Carrier
	// held goes out with the next write.
	held   []byte
	inBody bool
}

func (c *packedCarrier) Write(p []byte) (int, error) {
	const small = 16 << 10
	isHeader := !c.inBody && len(p) == muxHeaderSize
	c.inBody = isHeader && muxHeader(p).bodySize() > 0
	// The host speaks first on each stream, so a frame always follows an opening. Only one
	// opening is held, since yamux limits how many may be unanswered.
	isLoneOpening := isHeader && muxHeader(p).opensStream() && len(c.held) == 0
	if c.inBody || isLoneOpening {
		c.held = append(c.held, p...)
		return len(p), nil
	}
	if len(c.held) == 0 {
		return c.Carrier.Write(p)
	}

	joined := min(len(p), small)
	packed := append(c.held, p[:joined]...)
	c.held = packed[:0]
	if _, err := c.Carrier.Write(packed); err != nil {
		return 0, err
	}
	if joined == len(p) {
		return joined, nil
	}
	n, err := c.Carrier.Write(p[joined:])
	return joined + n, err
}

// guardedCarrier ends the session of a guest that pings or opens streams. No
// agent does, and yamux would spend the host's memory on each without limit.
type guardedCarrier struct {
	packedCarrier
	unread int // of the frame that was checked last
}

func (c *guardedCarrier) Read(p []byte) (int, error) {
	if c.unread == 0 {
		peeked, err := c.Peek(muxHeaderSize)
		if err != nil {
			return 0, err
		}
		header := muxHeader(peeked)
		if header.isPing() || header.opensStream() {
			return 0, errors.New("the guest sent a frame that only the host may send")
		}
		c.unread = muxHeaderSize + header.bodySize()
	}
	n, err := c.Carrier.Read(p[:min(len(p), c.unread)])
	c.unread -= n
	return n, err
}
