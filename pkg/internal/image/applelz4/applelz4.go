// Package applelz4 reads LZ4 in the framing of Apple's Compression framework,
// which is not the LZ4 frame format that other programs use.
//
// A stream is a run of blocks, each behind a four-byte tag. Sizes are
// little-endian uint32, and there are no checksums.
//
//	bv41  decoded size, encoded size, a raw LZ4 block
//	bv4-  size, plain bytes
//	bv4$  the end
package applelz4

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/pierrec/lz4/v4"
)

// The tags of a stream's blocks.
const (
	CompressedTag = "bv41"
	PlainTag      = "bv4-"
	EndTag        = "bv4$"
)

const (
	// MaxBlock bounds a block, and so a Reader's memory. Apple's own have 64 KiB.
	MaxBlock = 16 << 20
	// Window is how far back a block may refer, also into the blocks before it.
	Window = 64 << 10
)

// Reader decodes one stream.
type Reader struct {
	source io.Reader
	// encoded is the buffer for a compressed block.
	encoded []byte
	// decoded has up to Window bytes of earlier output, and then the current block.
	decoded []byte
	// unread is the end of decoded that Read has yet to return.
	unread []byte
	err    error
}

// NewReader returns a Reader that leaves source just behind the stream's end.
func NewReader(source io.Reader) *Reader { return &Reader{source: source} }

// Read returns io.ErrUnexpectedEOF if the source ends before the stream does.
func (r *Reader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.unread, r.err = r.nextBlock()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *Reader) nextBlock() ([]byte, error) {
	var tag [4]byte
	if err := r.readFull(tag[:]); err != nil {
		return nil, err
	}
	switch string(tag[:]) {
	case CompressedTag:
		return r.compressedBlock()
	case PlainTag:
		return r.plainBlock()
	case EndTag:
		return nil, io.EOF
	default:
		return nil, fmt.Errorf("%q does not begin a block of Apple's LZ4", tag[:])
	}
}

func (r *Reader) plainBlock() ([]byte, error) {
	size, err := r.readSize()
	if err != nil {
		return nil, err
	}
	_, block := r.makeRoom(size)
	if err := r.readFull(block); err != nil {
		return nil, err
	}
	return block, nil
}

func (r *Reader) compressedBlock() ([]byte, error) {
	decodedSize, err := r.readSize()
	if err != nil {
		return nil, err
	}
	encodedSize, err := r.readSize()
	if err != nil {
		return nil, err
	}
	r.encoded = slices.Grow(r.encoded[:0], encodedSize)[:encodedSize]
	if err := r.readFull(r.encoded); err != nil {
		return nil, err
	}
	history, block := r.makeRoom(decodedSize)
	n, err := lz4.UncompressBlockWithDict(r.encoded, block, history)
	if err != nil || n != decodedSize {
		return nil, fmt.Errorf("an LZ4 block does not decode to the %d bytes that it states", decodedSize)
	}
	return block, nil
}

// makeRoom returns the output that the next block may refer to, and the place for that block.
func (r *Reader) makeRoom(size int) (history, block []byte) {
	kept := min(len(r.decoded), Window)
	copy(r.decoded, r.decoded[len(r.decoded)-kept:])
	r.decoded = slices.Grow(r.decoded[:kept], size)[:kept+size]
	return r.decoded[:kept], r.decoded[kept:]
}

func (r *Reader) readSize() (int, error) {
	var field [4]byte
	if err := r.readFull(field[:]); err != nil {
		return 0, err
	}
	size := binary.LittleEndian.Uint32(field[:])
	if size > MaxBlock {
		return 0, fmt.Errorf("an LZ4 block states %d bytes, and may have %d", size, MaxBlock)
	}
	return int(size), nil
}

// readFull never returns io.EOF, since only EndTag ends a stream.
func (r *Reader) readFull(p []byte) error {
	_, err := io.ReadFull(r.source, p)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
