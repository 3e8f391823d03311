package gitstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// The layout of a pack and its index, from gitformat-pack(5).
const (
	packSignature  = "PACK\x00\x00\x00\x02"
	indexSignature = "\xfftOc\x00\x00\x00\x02"
	fanOutSize     = 256 * 4
	// largeOffset marks an offset that is a position in the table of 64-bit offsets.
	largeOffset = 1 << 31
)

var errBadPack = errors.New("a pack is damaged")

// pack is a pack file with its index. An object's position is its place in the index,
// which is sorted by id.
type pack struct {
	name string
	file interface {
		io.ReaderAt
		io.Closer
	}
	// end is where the last entry ends.
	end    int64
	count  int
	idSize int
	// mapped is the whole index, and the others are its tables.
	mapped, fanOut, ids, checksums, offsets, largeOffsets []byte
	// order is filled by inOrder.
	order []uint32
}

// openPack opens the two files that begin with stem.
func openPack(stem string, format gitobject.Format, check func(string) error) (*pack, error) {
	for _, path := range []string{stem + ".idx", stem + ".pack"} {
		if err := check(path); err != nil {
			return nil, err
		}
	}
	file, size, err := openRegular(stem + ".pack")
	if err != nil {
		return nil, err
	}
	p := &pack{name: file.Name(), file: file, end: size - int64(format.Size()), idSize: format.Size()}
	if err := p.mapIndex(stem + ".idx"); err != nil {
		p.close()
		return nil, fmt.Errorf("cannot read %s.idx: %w", stem, err)
	}
	return p, nil
}

var errBadIndex = errors.New("it is not a pack index of version 2")

func (p *pack) mapIndex(path string) error {
	file, size, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if size < int64(len(indexSignature)+fanOutSize) {
		return errBadIndex
	}
	p.mapped, err = syscall.Mmap(int(file.Fd()), 0, int(size), syscall.PROT_READ, syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	return p.findTables(p.mapped)
}

func (p *pack) findTables(index []byte) error {
	rest, ok := bytes.CutPrefix(index, []byte(indexSignature))
	if !ok || len(rest) < fanOutSize {
		return errBadIndex
	}
	p.fanOut, rest = rest[:fanOutSize], rest[fanOutSize:]
	p.count = p.countUpTo(255)
	const checksumAndOffset = 4 + 4
	if len(rest) < p.count*(p.idSize+checksumAndOffset) {
		return errBadIndex
	}
	p.ids = rest[:p.count*p.idSize]
	p.checksums = rest[len(p.ids):]
	p.offsets = rest[p.count*(p.idSize+4):]
	p.largeOffsets = p.offsets[p.count*4:]
	return nil
}

func (p *pack) close() {
	_ = p.file.Close()
	if p.mapped != nil {
		_ = syscall.Munmap(p.mapped)
	}
}

// countUpTo returns how many ids have a first byte of at most first.
func (p *pack) countUpTo(first int) int {
	if first < 0 {
		return 0
	}
	return int(binary.BigEndian.Uint32(p.fanOut[4*first:]))
}

func (p *pack) idBytes(position int) []byte { return p.ids[position*p.idSize:][:p.idSize] }

func (p *pack) find(id gitobject.ID) (position int, ok bool) {
	sum := id.Bytes()
	low := p.countUpTo(int(sum[0]) - 1)
	high := min(p.countUpTo(int(sum[0])), p.count)
	position, ok = sort.Find(high-low, func(i int) int { return bytes.Compare(sum, p.idBytes(low+i)) })
	return low + position, ok
}

// checksum returns the CRC-32 of an entry's bytes in the pack.
func (p *pack) checksum(position int) uint32 {
	return binary.BigEndian.Uint32(p.checksums[4*position:])
}

// offset returns where an entry begins. It is negative if the index is damaged.
func (p *pack) offset(position int) int64 {
	small := int(binary.BigEndian.Uint32(p.offsets[4*position:]))
	if small < largeOffset {
		return int64(small)
	}
	at := 8 * (small - largeOffset)
	if at+8 > len(p.largeOffsets) {
		return -1
	}
	return int64(binary.BigEndian.Uint64(p.largeOffsets[at:]))
}

// inOrder returns the positions, sorted by where their entries are in the pack.
func (p *pack) inOrder() []uint32 {
	if p.order == nil {
		p.order = make([]uint32, p.count)
		for position := range p.order {
			p.order[position] = uint32(position)
		}
		slices.SortFunc(p.order, func(a, b uint32) int {
			return cmp.Compare(p.offset(int(a)), p.offset(int(b)))
		})
	}
	return p.order
}

// locate returns the position of the entry that begins at an offset, and where it ends.
func (p *pack) locate(offset int64) (position int, end int64, ok bool) {
	order := p.inOrder()
	rank, ok := slices.BinarySearchFunc(order, offset, func(position uint32, offset int64) int {
		return cmp.Compare(p.offset(int(position)), offset)
	})
	if !ok {
		return 0, 0, false
	}
	end = p.end
	if rank+1 < len(order) {
		end = p.offset(int(order[rank+1]))
	}
	return int(order[rank]), end, true
}
