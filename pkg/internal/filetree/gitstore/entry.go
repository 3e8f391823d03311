package gitstore

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// The types of the entries that are changes to another object, their base.
const (
	deltaByOffset gitobject.Type = 6
	deltaByID     gitobject.Type = 7
)

// entry is the header of an object in a pack.
type entry struct {
	kind gitobject.Type
	// size is that of the content, or of the delta, once it is inflated.
	size int64
	// base is the offset of a delta's base.
	base int64
	// data is the offset of the compressed bytes.
	data int64
	// header has the bytes before those. It is valid until the inflater reads on.
	header []byte
}

func (e entry) isDelta() bool { return e.kind == deltaByOffset || e.kind == deltaByID }

// seek reads the header at an offset, and leaves the inflater right behind it.
func (s *Store) seek(p *pack, offset int64) (entry, error) {
	if offset < int64(len(packSignature)) || offset >= p.end {
		return entry{}, errBadPack
	}
	const maxHeader = 64
	s.inflater.reset(io.NewSectionReader(p.file, offset, p.end-offset))
	start, _ := s.inflater.input.Peek(maxHeader)
	header := bytes.NewReader(start)
	found, err := p.parseHeader(header, offset)
	if err != nil {
		return entry{}, errBadPack
	}
	length, err := s.inflater.input.Discard(len(start) - header.Len())
	found.header = start[:length]
	found.data = offset + int64(length)
	return found, err
}

func (p *pack) parseHeader(header *bytes.Reader, offset int64) (entry, error) {
	first, err := header.ReadByte()
	if err != nil {
		return entry{}, err
	}
	found := entry{kind: gitobject.Type(first >> 4 & 7), size: int64(first & 0x0f)}
	if first&0x80 != 0 {
		high, err := binary.ReadUvarint(header)
		if err != nil || high >= 1<<56 {
			return entry{}, errBadPack
		}
		found.size |= int64(high) << 4
	}
	switch found.kind {
	case gitobject.TypeCommit, gitobject.TypeTree, gitobject.TypeBlob, gitobject.TypeTag:
		return found, nil
	case deltaByOffset:
		distance, err := readDistance(header)
		found.base = offset - distance
		return found, err
	case deltaByID:
		sum := make([]byte, p.idSize)
		_, err := io.ReadFull(header, sum)
		position, ok := p.find(gitobject.NewID(sum))
		if err != nil || !ok {
			return entry{}, errBadPack
		}
		found.base = p.offset(position)
		return found, nil
	default:
		return entry{}, errBadPack
	}
}

// readDistance reads how far before a delta its base is.
func readDistance(header io.ByteReader) (int64, error) {
	var distance int64
	for range 8 {
		digit, err := header.ReadByte()
		if err != nil {
			return 0, err
		}
		distance |= int64(digit & 0x7f)
		if digit&0x80 == 0 {
			return distance, nil
		}
		distance = (distance + 1) << 7
	}
	return 0, errBadPack
}

// encodeHeader returns the type and the size with which an entry begins.
func encodeHeader(kind gitobject.Type, size int64) []byte {
	first := byte(kind)<<4 | byte(size&0x0f)
	if size>>4 == 0 {
		return []byte{first}
	}
	return binary.AppendUvarint([]byte{first | 0x80}, uint64(size>>4))
}
