package gitrepo

import (
	"encoding/hex"
	"slices"
)

// splitIndex says how an index differs from the shared one that it builds on.
type splitIndex struct {
	base              string
	deleted, replaced bitmap
}

// splitIndex reads the "link" extension. It returns nil if that names no shared index.
func (c *cursor) splitIndex(hashSize int) *splitIndex {
	base := c.take(hashSize)
	if !slices.ContainsFunc(base, func(b byte) bool { return b != 0 }) {
		return nil
	}
	split := &splitIndex{base: hex.EncodeToString(base)}
	if len(c.rest) > 0 {
		split.deleted = c.bitmap()
		split.replaced = c.bitmap()
	}
	return split
}

// merge applies the index's own entries to the shared ones. They are first the
// replacements, in order, and then the additions.
func (s *splitIndex) merge(shared, own []IndexEntry) []IndexEntry {
	deleted := s.deleted.expand(len(shared))
	replaced := s.replaced.expand(len(shared))
	merged := shared[:0]
	for i, entry := range shared {
		if replaced[i] && len(own) > 0 {
			own[0].Path = entry.Path // a replacement has none
			entry = own[0]
			own = own[1:]
		}
		if !deleted[i] {
			merged = append(merged, entry)
		}
	}
	return append(merged, own...)
}

// bitmap is the words of an EWAH bitmap. Each marker word gives a run of words
// whose bits are all the same, and how many literal words follow.
type bitmap []uint64

func (c *cursor) bitmap() bitmap {
	c.uint32() // the number of bits
	var words bitmap
	for count := c.uint32(); count > 0 && !c.failed; count-- {
		words = append(words, c.number(8))
	}
	c.uint32() // where the last marker is
	return words
}

// expand returns the first size bits.
func (b bitmap) expand(size int) []bool {
	var bits []bool
	for len(b) > 0 && len(bits) < size {
		// From its lowest bit up, a marker holds the value of the run (1 bit), the words in
		// the run (32 bits) and the number of literal words (31 bits).
		marker := b[0]
		run := min(64*int(uint32(marker>>1)), size)
		literals := min(int(marker>>33), len(b)-1)
		bits = append(bits, slices.Repeat([]bool{marker&1 != 0}, run)...)
		for _, word := range b[1 : 1+literals] {
			for bit := range 64 {
				bits = append(bits, word>>bit&1 != 0)
			}
		}
		b = b[1+literals:]
	}
	return append(bits, make([]bool, max(size-len(bits), 0))...)
}
