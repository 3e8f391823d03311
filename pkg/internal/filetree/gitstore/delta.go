package gitstore

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// maxDeltaDepth is the longest chain that Git makes. It also ends a circle.
const maxDeltaDepth = 4095

var errBadDelta = errors.New("a delta is damaged")

type object struct {
	kind    gitobject.Type
	content []byte
}

// resolve returns the object of an entry, after applying all the deltas that lead to it.
func (s *Store) resolve(p *pack, offset int64) (object, error) {
	var deltas []int64
	whole, isCached := s.bases.get(p, offset)
	for !isCached {
		entry, err := s.seek(p, offset)
		if err != nil {
			return object{}, err
		}
		if !entry.isDelta() {
			content, err := s.inflateEntry(entry)
			if err != nil {
				return object{}, err
			}
			whole = object{kind: entry.kind, content: content}
			s.bases.put(p, offset, whole)
			break
		}
		if len(deltas) == maxDeltaDepth {
			return object{}, errBadDelta
		}
		deltas = append(deltas, offset)
		offset = entry.base
		whole, isCached = s.bases.get(p, offset)
	}

	for _, offset := range slices.Backward(deltas) {
		entry, err := s.seek(p, offset)
		if err != nil {
			return object{}, err
		}
		delta, err := s.inflateEntry(entry)
		if err != nil {
			return object{}, err
		}
		whole.content, err = applyDelta(whole.content, delta)
		if err != nil {
			return object{}, err
		}
		s.bases.put(p, offset, whole)
	}
	return whole, nil
}

// inflateEntry reads the data of the entry that seek has just returned.
func (s *Store) inflateEntry(entry entry) ([]byte, error) {
	content, err := s.inflater.inflate()
	if err != nil {
		return nil, err
	}
	return readWhole(content, entry.size)
}

// applyDelta carries out instructions that each copy a part of base, or bring new bytes.
func applyDelta(base, delta []byte) ([]byte, error) {
	baseSize, length := binary.Uvarint(delta)
	if length <= 0 || baseSize != uint64(len(base)) {
		return nil, errBadDelta
	}
	delta = delta[length:]
	size, length := binary.Uvarint(delta)
	if length <= 0 || size > maxInMemory {
		return nil, errBadDelta
	}
	delta = delta[length:]

	result := make([]byte, 0, min(int(size), len(base)+len(delta)))
	for len(delta) > 0 {
		piece, rest, ok := nextPiece(base, delta)
		if !ok || len(result)+len(piece) > int(size) {
			return nil, errBadDelta
		}
		result = append(result, piece...)
		delta = rest
	}
	if len(result) != int(size) {
		return nil, errBadDelta
	}
	return result, nil
}

// nextPiece returns the bytes that the first instruction stands for.
func nextPiece(base, delta []byte) (piece, rest []byte, ok bool) {
	code, rest := delta[0], delta[1:]
	if code&0x80 == 0 {
		if code == 0 || int(code) > len(rest) {
			return nil, nil, false
		}
		return rest[:code], rest[code:], true
	}
	// Each of the code's low bits says that a byte follows: four of the start, three of the length.
	var fields [8]byte
	for bit := range 7 {
		if code>>bit&1 == 0 {
			continue
		}
		if len(rest) == 0 {
			return nil, nil, false
		}
		fields[bit], rest = rest[0], rest[1:]
	}
	start := int(binary.LittleEndian.Uint32(fields[:4]))
	length := int(binary.LittleEndian.Uint32(fields[4:]))
	if length == 0 {
		length = 1 << 16
	}
	if start+length > len(base) {
		return nil, nil, false
	}
	return base[start : start+length], rest, true
}

// baseCache keeps recent objects, since the next delta mostly builds on one of them. When
// the newer half is full, the older is dropped.
type baseCache struct {
	newer, older map[baseKey]object
	newerSize    int
}

type baseKey struct {
	pack   *pack
	offset int64
}

func (c *baseCache) get(p *pack, offset int64) (object, bool) {
	if found, ok := c.newer[baseKey{p, offset}]; ok {
		return found, true
	}
	found, ok := c.older[baseKey{p, offset}]
	return found, ok
}

func (c *baseCache) put(p *pack, offset int64, whole object) {
	const halfSize, entryCost = 2 << 20, 100
	if len(whole.content) > halfSize {
		return
	}
	if c.newer == nil || c.newerSize > halfSize {
		*c = baseCache{newer: map[baseKey]object{}, older: c.newer}
	}
	c.newer[baseKey{p, offset}] = whole
	c.newerSize += cap(whole.content) + entryCost
}
