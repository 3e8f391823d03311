package linediff

import "bytes"

// CompareForReading is Compare for a patch. Where lines that are added or removed could
// as well be a little higher up, it shows them where they are a whole paragraph, such as
// one function with its comment.
func CompareForReading(before, after Lines) []Hunk {
	hunks := Compare(before, after)
	top := 0
	for i := range hunks {
		h := &hunks[i]
		up := 0
		if h.Old.Len() == 0 {
			up = after.bestRise(h.New, h.Old.Start-top)
		} else if h.New.Len() == 0 {
			up = before.bestRise(h.Old, h.Old.Start-top)
		}
		h.Old = Range{h.Old.Start - up, h.Old.End - up}
		h.New = Range{h.New.Start - up, h.New.End - up}
		top = h.Old.End + 1
	}
	return hunks
}

// bestRise returns by how many lines, at most limit, a block should move up.
func (l Lines) bestRise(block Range, limit int) int {
	best, bestCost := 0, l.cutCost(block.Start)+l.cutCost(block.End)
	for up := 1; up <= min(limit, block.Len()) && l.Same(block.Start-up, block.End-up); up++ {
		if cost := l.cutCost(block.Start-up) + l.cutCost(block.End-up); cost < bestCost {
			best, bestCost = up, cost
		}
	}
	return best
}

// cutCost says how bad it looks when a hunk begins or ends just above a line. The best
// place is below a blank line, and above one that is not indented.
func (l Lines) cutCost(line int) int {
	const belowBlank, aboveBlank, maxBlanks = -3, -2, 20
	isBlank := func(i int) bool { return i < 0 || i >= l.Len() || len(bytes.TrimSpace(l.Line(i))) == 0 }

	cost := 0
	if isBlank(line) {
		cost = aboveBlank
	} else if isBlank(line - 1) {
		cost = belowBlank
	}
	for next := line; next < line+maxBlanks; next++ {
		if !isBlank(next) {
			text := l.Line(next)
			return cost + len(text) - len(bytes.TrimLeft(text, " \t"))
		}
	}
	return cost
}
