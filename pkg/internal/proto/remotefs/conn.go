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

const maxMessage = MaxData + MaxPath + 128

// Conn carries messages on a stream: a length, fixed little-endian fields, then
// the data. The Data of a message is valid until the next one is read.
type Conn struct {
	r       *bufio.Reader
	w       io.Writer
	in, out []byte
}

// NewConn returns a Conn on stream.
func NewConn(stream io.ReadWriter) *Conn {
	return &Conn{r: bufio.NewReader(stream), w: stream}
}

// Call sends a request and returns its reply.
func (c *Conn) Call(request Request) (Reply, error) {
	head := c.begin(
		uint64(request.ID)<<32|uint64(request.Op), // These two share a field.
		uint64(request.Flags),
		uint64(request.Mode),
		uint64(request.Size),
		request.Handle,
		uint64(request.Offset),
		uint64(request.Accessed),
		uint64(request.Modified),
	)
	if err := c.send(appendText(head, request.Path), request.Data); err != nil {
		return Reply{}, err
	}
	d, err := c.receive()
	if err != nil {
		return Reply{}, err
	}
	reply := Reply{
		Errno:  uint32(d.number()),
		More:   d.number() != 0,
		Handle: d.number(),
		Attr:   d.attr(),
	}
	reply.Data = d.rest
	return reply, d.err
}

// Next waits for a request.
func (c *Conn) Next() (Request, error) {
	d, err := c.receive()
	if err != nil {
		return Request{}, err
	}
	first := d.number()
	request := Request{
		Op:       Op(first),
		ID:       uint32(first >> 32),
		Flags:    uint32(d.number()),
		Mode:     uint32(d.number()),
		Size:     uint32(d.number()),
		Handle:   d.number(),
		Offset:   int64(d.number()),
		Accessed: int64(d.number()),
		Modified: int64(d.number()),
		Path:     d.text(),
	}
	request.Data = d.rest
	return request, d.err
}

// Answer replies to the last request.
func (c *Conn) Answer(reply Reply) error {
	var more uint64
	if reply.More {
		more = 1
	}
	head := c.begin(uint64(reply.Errno), more, reply.Handle)
	return c.send(appendAttr(head, reply.Attr), reply.Data)
}

// begin starts a message with room for its length, which send fills in.
func (c *Conn) begin(fields ...uint64) []byte {
	return appendNumbers(append(c.out[:0], 0, 0, 0, 0), fields...)
}

// send writes a message. It joins small data to the head to save a write, and writes large data
// apart to save a copy.
func (c *Conn) send(head, data []byte) error {
	const small = 32 << 10
	binary.LittleEndian.PutUint32(head, uint32(len(head)-4+len(data)))
	if len(data) <= small {
		c.out = append(head, data...)
		_, err := c.w.Write(c.out)
		return err
	}
	c.out = head
	if _, err := c.w.Write(head); err != nil {
		return err
	}
	_, err := c.w.Write(data)
	return err
}

func (c *Conn) receive() (decoder, error) {
	var length [4]byte
	if _, err := io.ReadFull(c.r, length[:]); err != nil {
		return decoder{}, err
	}
	size := int(binary.LittleEndian.Uint32(length[:]))
	if size > maxMessage {
		return decoder{}, ErrMalformed
	}
	c.in = slices.Grow(c.in[:0], size)[:size]
	_, err := io.ReadFull(c.r, c.in)
	return decoder{rest: c.in}, err
}

// AppendEntry adds an entry to the Data of a reply to List.
func AppendEntry(data []byte, entry Entry) []byte {
	return appendAttr(appendText(data, entry.Name), entry.Attr)
}

// Entries reads the reply to List.
func (r Reply) Entries() ([]Entry, error) {
	var entries []Entry
	d := decoder{rest: r.Data}
	for len(d.rest) > 0 {
		entries = append(entries, Entry{Name: d.text(), Attr: d.attr()})
	}
	return entries, d.err
}

// Encode returns the Data of a reply to Usage.
func (c Capacity) Encode() []byte {
	return appendNumbers(nil, c.Bytes, c.FreeBytes, c.Files, c.FreeFiles)
}

// Capacity reads the reply to Usage.
func (r Reply) Capacity() (Capacity, error) {
	d := decoder{rest: r.Data}
	capacity := Capacity{
		Bytes:     d.number(),
		FreeBytes: d.number(),
		Files:     d.number(),
		FreeFiles: d.number(),
	}
	return capacity, d.err
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, n)
	}
	return b
}

func appendText(b []byte, text string) []byte {
	b = appendNumbers(b, uint64(len(text)))
	return append(b, text...)
}

func appendAttr(b []byte, a Attr) []byte {
	return appendNumbers(b,
		a.Inode,
		a.Size,
		a.Blocks,
		uint64(a.Accessed),
		uint64(a.Modified),
		uint64(a.Changed),
		uint64(a.Mode),
		uint64(a.Links),
	)
}

// decoder reads fields off a message. After a fault it yields zeros. Go makes the calls in a
// struct literal from top to bottom, so the order of the keys there is the order on the wire.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number() uint64 {
	if len(d.rest) < 8 {
		d.fail()
		return 0
	}
	n := binary.LittleEndian.Uint64(d.rest)
	d.rest = d.rest[8:]
	return n
}

func (d *decoder) text() string {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.fail()
		return ""
	}
	text := string(d.rest[:n])
	d.rest = d.rest[n:]
	return text
}

func (d *decoder) attr() Attr {
	return Attr{
		Inode:    d.number(),
		Size:     d.number(),
		Blocks:   d.number(),
		Accessed: int64(d.number()),
		Modified: int64(d.number()),
		Changed:  int64(d.number()),
		Mode:     uint32(d.number()),
		Links:    uint32(d.number()),
	}
}

func (d *decoder) fail() {
	d.rest = nil
	d.err = ErrMalformed
}
