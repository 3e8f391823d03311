package remotefs

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// ErrMalformed is the error for a message that breaks the protocol.
var ErrMalformed = errors.New("malformed mount message")

const (
	maxMessage = MaxData + MaxPath + 256
	lengthSize = 4
	// smallData is the most data that is copied to save a write.
	smallData = 32 << 10
)

// Conn carries messages on a stream: a length, fixed little-endian fields, then the
// data. One goroutine may read from it while another writes.
//
// The Data of a message is valid until the next but one is read.
type Conn struct {
	r            *bufio.Reader
	in, previous []byte

	w   io.Writer
	out []byte
}

// NewConn returns a Conn on stream.
func NewConn(stream io.ReadWriter) *Conn {
	return &Conn{r: bufio.NewReaderSize(stream, smallData), w: stream}
}

// Ask queues a request. Flush must follow.
func (c *Conn) Ask(request Request) error {
	start := c.begin()
	c.out = appendRequest(c.out, request)
	return c.end(start, request.Data)
}

// Answer queues a reply. Flush must follow.
func (c *Conn) Answer(reply Reply) error {
	start := c.begin()
	c.out = appendReply(c.out, reply)
	return c.end(start, reply.Data)
}

// Flush writes what is queued.
func (c *Conn) Flush() error {
	if len(c.out) == 0 {
		return nil
	}
	_, err := c.w.Write(c.out)
	c.out = c.out[:0]
	return err
}

// begin starts a message with room for its length, and returns where it starts.
func (c *Conn) begin() int {
	start := len(c.out)
	c.out = append(c.out, make([]byte, lengthSize)...)
	return start
}

// end completes a message. It writes large data at once, to save a copy.
func (c *Conn) end(start int, data []byte) error {
	length := len(c.out) - start - lengthSize + len(data)
	binary.LittleEndian.PutUint32(c.out[start:], uint32(length))
	if len(c.out)+len(data) <= smallData {
		c.out = append(c.out, data...)
		return nil
	}
	if err := c.Flush(); err != nil || len(data) == 0 {
		return err
	}
	_, err := c.w.Write(data)
	return err
}

// NextRequest waits for a request.
func (c *Conn) NextRequest() (Request, error) {
	d, err := c.receive()
	if err != nil {
		return Request{}, err
	}
	request := d.request()
	return request, d.err
}

// NextReply waits for a reply.
func (c *Conn) NextReply() (Reply, error) {
	d, err := c.receive()
	if err != nil {
		return Reply{}, err
	}
	reply := d.reply()
	return reply, d.err
}

// HasNext reports whether the next message can be read without waiting.
func (c *Conn) HasNext() bool {
	if c.r.Buffered() < lengthSize {
		return false
	}
	length, _ := c.r.Peek(lengthSize) // It is in the buffer.
	return c.r.Buffered()-lengthSize >= int(binary.LittleEndian.Uint32(length))
}

func (c *Conn) receive() (decoder, error) {
	length, err := c.r.Peek(lengthSize)
	if err != nil {
		return decoder{}, err
	}
	size := int(binary.LittleEndian.Uint32(length))
	if size > maxMessage {
		return decoder{}, ErrMalformed
	}
	_, _ = c.r.Discard(lengthSize) // It is in the buffer.
	c.in, c.previous = c.previous, c.in
	c.in = slices.Grow(c.in[:0], size)[:size]
	_, err = io.ReadFull(c.r, c.in)
	return decoder{rest: c.in}, err
}
