// Package byterange has sets of byte ranges, such as the parts of a disk that are in use.
package byterange

import (
	"cmp"
	"io"
	"math"
	"slices"
	"sort"
)

// Range is the bytes from Start up to, but without, End.
type Range struct{ Start, End int64 }

// At returns the range with a start and a length.
func At(start, length int64) Range { return Range{start, start + length} }

// Len returns the number of bytes.
func (r Range) Len() int64 { return r.End - r.Start }

// Set is ranges in rising order that neither touch nor are empty.
type Set []Range

// Union returns the set of the bytes that are in any of the ranges.
func Union(lists ...[]Range) Set {
	ranges := slices.Concat(lists...)
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	set := Set(ranges[:0]) // It never overtakes the loop, so it can use the same memory.
	for _, r := range ranges {
		last := len(set) - 1
		switch {
		case r.Start >= r.End:
			// It is empty.
		case last >= 0 && r.Start <= set[last].End:
			set[last].End = max(set[last].End, r.End)
		default:
			set = append(set, r)
		}
	}
	return set
}

// Within returns the part of the set that lies in a range.
func (s Set) Within(window Range) (part Set) {
	if window.Start >= window.End {
		return nil
	}
	first := sort.Search(len(s), func(i int) bool { return s[i].End > window.Start })
	for _, r := range s[first:] {
		if r.Start >= window.End {
			break
		}
		part = append(part, Range{max(r.Start, window.Start), min(r.End, window.End)})
	}
	return part
}

// Intersect returns the bytes that are in both sets.
func (s Set) Intersect(other Set) (both Set) {
	for _, r := range s {
		both = append(both, other.Within(r)...)
	}
	return both
}

// Minus returns the bytes of s that are not in other.
func (s Set) Minus(other Set) Set {
	gaps := make([]Range, 0, len(other)+1)
	next := int64(math.MinInt64)
	for _, r := range other {
		gaps = append(gaps, Range{next, r.Start})
		next = r.End
	}
	return s.Intersect(append(gaps, Range{next, math.MaxInt64}))
}

// Masked reads as its Source does in the ranges to Keep, and as zeros elsewhere.
type Masked struct {
	Source io.ReaderAt
	Keep   Set
}

// ReadAt implements io.ReaderAt.
func (m Masked) ReadAt(p []byte, offset int64) (int, error) {
	n, err := m.Source.ReadAt(p, offset)
	next := int64(0)
	for _, r := range m.Keep.Within(At(offset, int64(n))) {
		clear(p[next : r.Start-offset])
		next = r.End - offset
	}
	clear(p[next:])
	return n, err
}
