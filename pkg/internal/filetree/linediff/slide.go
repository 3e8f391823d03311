package linediff

// block is a run of changed lines. Where lines repeat it can move up or down, and still
// describe the same change.
type block struct {
	text *text
	Range
	// gap is the number of unchanged lines above the block. Blocks of the two texts
	// with the same gap make one hunk.
	gap int
}

// slideChanges moves each block to the place that Git gives it, so that equal edits get
// equal hunks. Blocks that can touch are joined. A block then goes as far down as it
// can, unless it can lie opposite a block of the other text.
func (t *text) slideChanges(other *text) {
	var otherHasBlock []bool
	for line := 0; line <= other.Len(); {
		end := other.endOfChange(line)
		otherHasBlock = append(otherHasBlock, end > line)
		line = end + 1
	}

	b := block{text: t}
	for b.Start < t.Len() {
		b.End = t.endOfChange(b.Start)
		if b.Len() > 0 {
			b.settle(otherHasBlock)
		}
		b.Start = b.End + 1
		b.gap++
	}
}

func (b *block) settle(otherHasBlock []bool) {
	var topGap int
	// A block that has grown may be able to move further.
	for size := 0; size != b.Len(); {
		size = b.Len()
		for b.canRise() {
			b.rise()
		}
		topGap = b.gap
		for b.canSink() {
			b.sink()
		}
	}
	for gap := b.gap; gap >= topGap; gap-- {
		if otherHasBlock[gap] {
			for b.gap > gap {
				b.rise()
			}
			return
		}
	}
}

func (b *block) canRise() bool { return b.Start > 0 && b.text.Same(b.Start-1, b.End-1) }

func (b *block) canSink() bool { return b.End < b.text.Len() && b.text.Same(b.Start, b.End) }

// rise moves the block up by a line, and joins it to a block that it then touches.
func (b *block) rise() {
	b.text.changed[b.Start-1] = true
	b.text.changed[b.End-1] = false
	b.Range = Range{b.text.startOfChange(b.Start), b.End - 1}
	b.gap--
}

// sink is the opposite of rise.
func (b *block) sink() {
	b.text.changed[b.Start] = false
	b.text.changed[b.End] = true
	b.Range = Range{b.Start + 1, b.text.endOfChange(b.End)}
	b.gap++
}
