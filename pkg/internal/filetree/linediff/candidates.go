package linediff

import "math/bits"

// numberLines gives equal lines the same number, below distinct. Lines that only b has
// are never matched, so they all share the number 0.
func numberLines(a, b Lines) (numbersA, numbersB []int32, distinct int) {
	known := make(map[string]int32, a.Len())
	numbersA = make([]int32, a.Len())
	for i := range numbersA {
		number, isKnown := known[string(a.Line(i))]
		if !isKnown {
			number = int32(len(known) + 1)
			known[string(a.Line(i))] = number
		}
		numbersA[i] = number
	}
	numbersB = make([]int32, b.Len())
	for i := range numbersB {
		numbersB[i] = known[string(b.Line(i))]
	}
	return numbersA, numbersB, len(known) + 1
}

func countEach(numbers []int32, distinct int) []int32 {
	counts := make([]int32, distinct)
	for _, number := range numbers {
		counts[number]++
	}
	return counts
}

// frequency says how often the other text has a line.
type frequency uint8

const (
	never frequency = iota
	seldom
	often
)

// candidates returns the lines of a range that are worth matching, and marks the rest
// as changed. inOther says how often the other text has each number.
func (t *text) candidates(within Range, numbers, inOther []int32) sequence {
	// Often means about the square root of the text's length.
	threshold := int32(1) << ((bits.Len(uint(t.Len())) + 1) / 2)
	frequencies := make([]frequency, within.Len())
	for i, number := range numbers[within.Start:within.End] {
		if inOther[number] >= threshold {
			frequencies[i] = often
		} else if inOther[number] > 0 {
			frequencies[i] = seldom
		}
	}

	kept := sequence{
		numbers: make([]int32, 0, within.Len()),
		lines:   make([]int32, 0, within.Len()),
		changed: t.changed,
	}
	for i, frequency := range frequencies {
		line := within.Start + i
		if frequency == never || frequency == often && isAmidNewLines(frequencies, i) {
			t.changed[line] = true
			continue
		}
		kept.numbers = append(kept.numbers, numbers[line])
		kept.lines = append(kept.lines, int32(line))
	}
	return kept
}

// isAmidNewLines reports whether a common line, such as a blank one, stands in a block
// that is mostly new. To match it would cut that block up for no reason. The reach and
// the ratio are Git's.
func isAmidNewLines(frequencies []frequency, line int) bool {
	const reach, ratio = 100, 3
	fresh, common := 0, 0
	for _, step := range [...]int{-1, 1} {
		freshBefore := fresh
		for distance := range reach + 1 {
			i := line + step*distance
			if i < 0 || i == len(frequencies) || frequencies[i] == seldom {
				break
			}
			if frequencies[i] == never {
				fresh++
			} else {
				common++
			}
		}
		if fresh == freshBefore {
			return false
		}
	}
	return fresh > ratio*common
}
