package sftpserver

import (
	"encoding/binary"
	"errors"
	"io"
)

// The types of packet that this package looks into, from draft-ietf-secsh-filexfer-02.
const (
	typeInit          = 1
	typeVersion       = 2
	typeClose         = 4
	typeRead          = 5
	typeWrite         = 6
	typeFstat         = 8
	typeFsetstat      = 10
	typeReaddir       = 12
	typeMkdir         = 14
	typeRename        = 18
	typeSymlink       = 20
	typeStatus        = 101
	typeHandle        = 102
	typeExtended      = 200
	typeExtendedReply = 201
)

// The flags that say which attributes follow.
const (
	hasSize  = 1
	hasOwner = 2
	hasMode  = 4
)

const (
	// lengthSize is the size of the length that begins a packet.
	lengthSize = 4
	// maxPacket is the longest that RequestServer and OpenSSH take.
	maxPacket = 256 << 10
	// maxData leaves room in a packet for the other fields of a read or a write.
	maxData = maxPacket - 1024
)

// request has the parts of a client's packet that RequestServer does not give to a handler
// as they came.
type request struct {
	kind      byte
	id        uint32
	extension string
	// first and second are its leading strings: a handle, or one or two paths.
	first, second string
	// folderMode is the mode of a new folder.
	folderMode uint32
}

func (r request) isTransfer() bool { return r.kind == typeRead || r.kind == typeWrite }

// readPacket returns a packet with its length, and io.EOF if the input ends before one.
func readPacket(from io.Reader) ([]byte, error) {
	header := make([]byte, lengthSize)
	if _, err := io.ReadFull(from, header); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(header)
	if length > maxPacket {
		return nil, errMalformed()
	}
	packet := make([]byte, lengthSize+length)
	copy(packet, header)
	_, err := io.ReadFull(from, packet[lengthSize:])
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return packet, err
}

func parseRequest(packet []byte) (request, error) {
	fields := decoder{rest: packet[lengthSize:]}
	r := request{kind: fields.byte(), id: fields.uint32()}
	switch r.kind {
	case typeInit: // Its number is a version.
	case typeExtended:
		r.extension = fields.string()
		// Which fields there are depends on the extension, so none can be missed here.
		optional := fields
		r.first = optional.string()
		r.second = optional.string()
	case typeRename, typeSymlink:
		r.first = fields.string()
		r.second = fields.string()
	case typeMkdir:
		r.first = fields.string()
		r.folderMode = fields.mode(0o777)
	default:
		r.first = fields.string()
	}
	if fields.failed {
		return r, errMalformed()
	}
	return r, nil
}

// decoder reads the fields of a packet. Past the end it yields zeros.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) take(size uint32) []byte {
	if d.failed || uint64(size) > uint64(len(d.rest)) {
		d.failed = true
		return nil
	}
	taken := d.rest[:size]
	d.rest = d.rest[size:]
	return taken
}

func (d *decoder) byte() byte {
	if taken := d.take(1); !d.failed {
		return taken[0]
	}
	return 0
}

func (d *decoder) uint32() uint32 {
	if taken := d.take(4); !d.failed {
		return binary.BigEndian.Uint32(taken)
	}
	return 0
}

func (d *decoder) string() string { return string(d.take(d.uint32())) }

// mode reads a set of attributes as far as its permissions.
func (d *decoder) mode(otherwise uint32) uint32 {
	flags := d.uint32()
	if flags&hasSize != 0 {
		d.take(8)
	}
	if flags&hasOwner != 0 {
		d.take(8)
	}
	if flags&hasMode == 0 {
		return otherwise
	}
	return d.uint32() & permissionBits
}

// newPacket returns a whole packet. Its id is the number that follows the type.
func newPacket(kind byte, id uint32, fields []byte) []byte {
	packet := binary.BigEndian.AppendUint32(nil, uint32(1+4+len(fields)))
	packet = binary.BigEndian.AppendUint32(append(packet, kind), id)
	return append(packet, fields...)
}

func appendString(fields []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint32(fields, uint32(len(text))), text...)
}
