package wire

// CallDialUDP replies at once, since UDP cannot tell yet whether a server is there. Then each
// data frame, either way, is one datagram. The call fails when the guest refuses one.
const CallDialUDP Call[Dial, None] = "dial_udp"

// MaxDatagram is the most that UDP's length field allows.
const MaxDatagram = 65535

// WriteDatagram sends one datagram, which may be empty.
func (c *Conn) WriteDatagram(datagram []byte) error { return c.WriteFrame(KindData, datagram) }

// ReadDatagram returns the next datagram, which lasts until the next read.
func (c *Conn) ReadDatagram() ([]byte, error) {
	kind, size, err := c.readHeader()
	if err != nil {
		return nil, err
	}
	if kind != KindData || size > MaxDatagram {
		return nil, Unexpected(kind)
	}
	return c.readExactly(size)
}
