package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	kindCall    Kind = 1
	kindFailure Kind = 2
	KindMessage Kind = 3
	// KindData is a piece of a call's byte stream, and KindEnd is its end.
	KindData Kind = 4
	KindEnd  Kind = 5
	// KindStderr is a piece of a command's second byte stream.
	KindStderr Kind = 6
)

// The limits of a frame.
const (
	// MaxFrame is the largest payload, twice what Linux allows a command line.
	MaxFrame = 4 << 20
	// maxData is the size at which Write cuts a byte stream into frames.
	maxData    = 256 << 10
	headerSize = 5
)

const restartHint = "Restart the VM with `mirage restart NAME` (vm_restart)."

// ErrBroken is, or is wrapped by, the error of a call whose stream ended before
// it did.
var ErrBroken error = &api.Error{
	Code:      api.CodeAgentUnreachable,
	Message:   "the connection to the guest's agent broke",
	Retryable: true,
}

// Conn carries the frames of one call. Any number of goroutines may write to
// it, and one may read. A failure sent by the peer is the error of the next read.
//
// A Conn is also the call's byte stream, whose end is explicit: a stream that
// was cut short is an error, never io.EOF.
type Conn struct {
	stream io.ReadWriter

	in     []byte
	unread int // of the data frame that Read is in
	ended  bool

	writing sync.Mutex
	out     []byte
}

// NewConn frames a stream.
func NewConn(stream io.ReadWriter) *Conn {
	return &Conn{stream: stream}
}

// Send writes the struct that message points to.
func (c *Conn) Send(message any) error { return c.send(KindMessage, message) }

// Receive reads the next frame into the zero struct that message points to.
func (c *Conn) Receive(message any) error { return c.receive(KindMessage, message) }

func (c *Conn) send(kind Kind, message any) error {
	return c.WriteFrame(kind, Marshal(message))
}

func (c *Conn) receive(want Kind, message any) error {
	kind, payload, err := c.ReadFrame()
	if err != nil {
		return err
	}
	if kind != want {
		return Unexpected(kind)
	}
	return Unmarshal(payload, message)
}

// WriteFrame writes one frame, in one piece.
func (c *Conn) WriteFrame(kind Kind, payload []byte) error {
	if len(payload) > MaxFrame {
		return tooLarge(uint64(len(payload)))
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	c.out = append(c.out[:0], byte(kind))
	c.out = binary.BigEndian.AppendUint32(c.out, uint32(len(payload)))
	c.out = append(c.out, payload...)
	_, err := c.stream.Write(c.out)
	return broken(err)
}

// ReadFrame returns the next frame. The payload lasts until the next read.
func (c *Conn) ReadFrame() (Kind, []byte, error) {
	kind, size, err := c.readHeader()
	if err != nil {
		return 0, nil, err
	}
	payload, err := c.readExactly(size)
	return kind, payload, err
}

func (c *Conn) readHeader() (Kind, int, error) {
	header, err := c.readExactly(headerSize)
	if err != nil {
		return 0, 0, err
	}
	kind := Kind(header[0])
	size := binary.BigEndian.Uint32(header[1:])
	if size > MaxFrame {
		return 0, 0, tooLarge(uint64(size))
	}
	if kind == kindFailure {
		return 0, 0, c.readFailure(int(size))
	}
	return kind, int(size), nil
}

func (c *Conn) readFailure(size int) error {
	payload, err := c.readExactly(size)
	if err != nil {
		return err
	}
	var sent failure
	if err := Unmarshal(payload, &sent); err != nil {
		return err
	}
	return sent.err()
}

func (c *Conn) readExactly(size int) ([]byte, error) {
	c.in = slices.Grow(c.in[:0], size)[:size]
	_, err := io.ReadFull(c.stream, c.in)
	return c.in, broken(err)
}

// Write adds to the byte stream. Each call is at least one frame, so buffer
// small writes.
func (c *Conn) Write(p []byte) (int, error) {
	written := 0
	for piece := range slices.Chunk(p, maxData) {
		if err := c.WriteFrame(KindData, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// CloseWrite ends the byte stream. Messages may follow.
func (c *Conn) CloseWrite() error { return c.WriteFrame(KindEnd, nil) }

// Read returns the peer's byte stream, and io.EOF after its CloseWrite.
func (c *Conn) Read(p []byte) (int, error) {
	for c.unread == 0 {
		if c.ended {
			return 0, io.EOF
		}
		kind, size, err := c.readHeader()
		switch {
		case err != nil:
			return 0, err
		case kind == KindData:
			c.unread = size
		case kind == KindEnd && size == 0:
			c.ended = true
		default:
			return 0, Unexpected(kind)
		}
	}
	n, err := c.stream.Read(p[:min(len(p), c.unread)])
	c.unread -= n
	return n, broken(err)
}

// Unexpected is the error for a frame that has no place where it came.
func Unexpected(kind Kind) error {
	return errdefs.New(api.CodeCorrupt,
		"a frame of kind %d is out of place between the host and the guest's agent", kind).
		WithHint(restartHint)
}

func tooLarge(size uint64) error {
	return errdefs.New(api.CodeLimitExceeded,
		"a message of %d bytes between the host and the guest's agent is over the limit of %d",
		size, MaxFrame)
}

// broken classifies the error of a stream, unless its maker already has. It
// hides io.EOF, which a reader would take for a proper end.
func broken(err error) error {
	if err == nil {
		return nil
	}
	if _, classified := errors.AsType[*api.Error](err); classified {
		return err
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrBroken
	}
	return errdefs.New(api.CodeAgentUnreachable, "%w: %w", ErrBroken, err)
}
