// Package linediff finds the lines in which two texts differ.
//
// Many diffs can describe one change, and the choice decides whether two edits merge.
// This package chooses as Git does. Its result depends on the texts alone, and its time
// grows in step with their length. The usual libraries lack these properties: they give
// up after a hundred differences, or when a timer ends.
package linediff

import "bytes"

// Hunk replaces some lines of the old text with some of the new. One range may be empty.
type Hunk struct{ Old, New Range }

// Compare returns the hunks that turn before into after, in order. At least one
// unchanged line lies between two hunks.
func Compare(before, after Lines) []Hunk {
	a := &text{Lines: before, changed: make([]bool, before.Len())}
	b := &text{Lines: after, changed: make([]bool, after.Len())}
	markChanges(a, b)
	a.slideChanges(b)
	b.slideChanges(a)

	hunks := make([]Hunk, 0, max(a.countBlocks(), b.countBlocks()))
	for i, j := 0, 0; i <= a.Len(); {
		hunk := Hunk{Range{i, a.endOfChange(i)}, Range{j, b.endOfChange(j)}}
		if hunk.Old.Len() > 0 || hunk.New.Len() > 0 {
			hunks = append(hunks, hunk)
		}
		i, j = hunk.Old.End+1, hunk.New.End+1
	}
	return hunks
}

// text is one side of a comparison. The unchanged lines of the two sides are the same.
type text struct {
	Lines
	changed []bool
}

// endOfChange returns the first unchanged line from line on, or the end of the text.
func (t *text) endOfChange(line int) int {
	for line < t.Len() && t.changed[line] {
		line++
	}
	return line
}

// startOfChange returns the first of the changed lines that come just before line.
func (t *text) startOfChange(line int) int {
	for line > 0 && t.changed[line-1] {
		line--
	}
	return line
}

// countBlocks returns the number of runs of changed lines.
func (t *text) countBlocks() int {
	count := 0
	for line, changed := range t.changed {
		if changed && (line == 0 || !t.changed[line-1]) {
			count++
		}
	}
	return count
}

// markChanges marks all lines but those of a long common subsequence.
func markChanges(a, b *text) {
	differing := Trim(a.Lines, b.Lines, Hunk{Range{0, a.Len()}, Range{0, b.Len()}})
	numbersA, numbersB, distinct := numberLines(a.Lines, b.Lines)
	left := a.candidates(differing.Old, numbersA, countEach(numbersB, distinct))
	right := b.candidates(differing.New, numbersB, countEach(numbersA, distinct))
	newSearch(len(left.numbers)+len(right.numbers)).align(left, right)
}

// Trim takes the lines that both ranges of a hunk begin or end with out of it.
func Trim(before, after Lines, h Hunk) Hunk {
	hasLines := func() bool { return h.Old.Len() > 0 && h.New.Len() > 0 }
	for hasLines() && bytes.Equal(before.Line(h.Old.Start), after.Line(h.New.Start)) {
		h.Old.Start++
		h.New.Start++
	}
	for hasLines() && bytes.Equal(before.Line(h.Old.End-1), after.Line(h.New.End-1)) {
		h.Old.End--
		h.New.End--
	}
	return h
}
