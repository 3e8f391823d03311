// Package merge joins two sets of edits to one text, by lines, as git merge-file does.
// It keeps every byte as it is, so line ends and encodings need no care.
package merge

import (
	"bytes"

	"github.com/mirage/mirage/pkg/internal/filetree/linediff"
)

// MaxSize is the size of the largest text that can be merged.
const MaxSize = linediff.MaxSize

// CanMerge reports whether content is text by Git's rule, and within MaxSize and
// linediff.MaxLines. It must hold for each argument of Text and Favouring.
func CanMerge(content []byte) bool {
	return bytes.IndexByte(linediff.Head(content), 0) < 0 && linediff.Fits(content)
}

// Conflict is a place where both sides changed the same lines, or neighbouring lines,
// in different ways. A range is empty where a side has no lines of its own there.
type Conflict struct{ Ours, Theirs linediff.Range }

// Text returns base with the edits of both sides. If they conflict, merged is nil.
func Text(base, ours, theirs []byte) (merged []byte, conflicts []Conflict) {
	merged, conflicts = combine(base, ours, theirs)
	if len(conflicts) > 0 {
		return nil, conflicts
	}
	return merged, nil
}

// Favouring is like Text, but takes theirs wherever the sides conflict.
func Favouring(base, ours, theirs []byte) []byte {
	merged, _ := combine(base, ours, theirs)
	return merged
}

// combine copies ours, and replaces each region that theirs has changed.
func combine(base, ourText, theirText []byte) (merged []byte, conflicts []Conflict) {
	baseLines := linediff.Split(base)
	ours := newSide(baseLines, ourText)
	theirs := newSide(baseLines, theirText)

	merged = make([]byte, 0, max(len(ourText), len(theirText)))
	copied := 0
	for len(ours.hunks) > 0 || len(theirs.hunks) > 0 {
		region := nextRegion(ours, theirs)
		if !region.theyChanged {
			continue
		}
		merged = append(merged, ours.Bytes(linediff.Range{Start: copied, End: region.ours.Start})...)
		merged = append(merged, theirs.Bytes(region.theirs)...)
		copied = region.ours.End

		if region.weChanged && !bytes.Equal(ours.Bytes(region.ours), theirs.Bytes(region.theirs)) {
			both := linediff.Hunk{Old: region.ours, New: region.theirs}
			differing := linediff.Trim(ours.Lines, theirs.Lines, both)
			conflicts = append(conflicts, Conflict{Ours: differing.Old, Theirs: differing.New})
		}
	}
	return append(merged, ours.Bytes(linediff.Range{Start: copied, End: ours.Len()})...), conflicts
}

// side is an edited text, with the hunks that are still to be merged.
type side struct {
	linediff.Lines
	hunks []linediff.Hunk
	// shift turns a line of the base into one of this text, after the hunks taken so far.
	shift int
}

func newSide(base linediff.Lines, content []byte) *side {
	lines := linediff.Split(content)
	return &side{Lines: lines, hunks: linediff.Compare(base, lines)}
}

// startsBy reports whether the next hunk starts at a line of the base, or before it.
func (s *side) startsBy(line int) bool { return len(s.hunks) > 0 && s.hunks[0].Old.Start <= line }

// take removes the next hunk, and returns where it ends in the base.
func (s *side) take() int {
	hunk := s.hunks[0]
	s.hunks = s.hunks[1:]
	s.shift = hunk.New.End - hunk.Old.End
	return hunk.Old.End
}

// region is what each side has between two lines that neither has changed.
type region struct {
	ours, theirs           linediff.Range
	weChanged, theyChanged bool
}

// nextRegion takes the first hunk that is left, and all that overlap or touch it.
func nextRegion(ours, theirs *side) region {
	first := theirs
	if len(theirs.hunks) == 0 || ours.startsBy(theirs.hunks[0].Old.Start) {
		first = ours
	}
	line := first.hunks[0].Old.Start

	var r region
	r.ours.Start = line + ours.shift
	r.theirs.Start = line + theirs.shift
	for {
		switch {
		case ours.startsBy(line):
			line = max(line, ours.take())
			r.weChanged = true
		case theirs.startsBy(line):
			line = max(line, theirs.take())
			r.theyChanged = true
		default:
			r.ours.End = line + ours.shift
			r.theirs.End = line + theirs.shift
			return r
		}
	}
}
