package linediff

// sequence is some lines of a text, as the search sees them.
type sequence struct {
	numbers []int32 // what each line is
	lines   []int32 // where each line is in the text
	changed []bool  // the marks of the whole text
}

func (s sequence) slice(start, end int) sequence {
	return sequence{s.numbers[start:end], s.lines[start:end], s.changed}
}

func (s sequence) markChanged() {
	for _, line := range s.lines {
		s.changed[line] = true
	}
}

// search is the linear-space algorithm of Eugene Myers, "An O(ND) Difference Algorithm
// and Its Variations" (1986). The point (x, y) stands for x lines of the first sequence
// and y of the second, and lies on the diagonal x-y.
type search struct {
	// maxEdits is how far a search goes from each end before it settles for a diff
	// that may not be the shortest. The time is in proportion to it.
	maxEdits          int
	forward, backward frontier
}

func newSearch(lines int) *search {
	// A short text can afford a deeper search.
	const steps = 1 << 25
	maxEdits := min(max(steps/(lines+1), 256), lines)
	return &search{
		maxEdits: maxEdits,
		forward:  frontier{reached: make([]int, 2*maxEdits+1)},
		backward: frontier{reached: make([]int, 2*maxEdits+1)},
	}
}

// align marks the lines that a and b do not share.
func (s *search) align(a, b sequence) {
	start, endA, endB := 0, len(a.numbers), len(b.numbers)
	for start < min(endA, endB) && a.numbers[start] == b.numbers[start] {
		start++
	}
	for start < min(endA, endB) && a.numbers[endA-1] == b.numbers[endB-1] {
		endA--
		endB--
	}
	if start == min(endA, endB) {
		a.slice(start, endA).markChanged()
		b.slice(start, endB).markChanged()
		return
	}
	x, y := s.middle(a.numbers[start:endA], b.numbers[start:endB])
	s.align(a.slice(start, start+x), b.slice(start, start+y))
	s.align(a.slice(start+x, endA), b.slice(start+y, endB))
}

// middle returns a point that cuts the problem in two: where paths from both ends meet.
func (s *search) middle(a, b []int32) (x, y int) {
	n, m := len(a), len(b)
	forward, backward := &s.forward, &s.backward
	forward.reset(0, 0)
	backward.reset(n-m, n)
	for range s.maxEdits {
		for k := forward.highest(n); k >= forward.lowest(m); k -= 2 {
			x := forward.stepForward(k)
			for x < n && x-k < m && a[x] == b[x-k] {
				x++
			}
			forward.set(k, x)
			if backward.has(k) && backward.at(k) <= x {
				return x, x - k
			}
		}
		forward.widen(n, m)

		for k := backward.highest(n); k >= backward.lowest(m); k -= 2 {
			x := backward.stepBackward(k)
			for x > 0 && x-k > 0 && a[x-1] == b[x-k-1] {
				x--
			}
			backward.set(k, x)
			if forward.has(k) && x <= forward.at(k) {
				return x, x - k
			}
		}
		backward.widen(n, m)
	}
	return s.furthest(n, m)
}

// furthest returns the point that has come furthest from its end.
func (s *search) furthest(n, m int) (x, y int) {
	best := 0
	for k := s.forward.low; k <= s.forward.high; k += 2 {
		reached := min(s.forward.at(k), n, m+k)
		if progress := 2*reached - k; progress > best {
			best, x, y = progress, reached, reached-k
		}
	}
	for k := s.backward.low; k <= s.backward.high; k += 2 {
		reached := max(s.backward.at(k), 0, k)
		if progress := n + m - (2*reached - k); progress > best {
			best, x, y = progress, reached, reached-k
		}
	}
	return x, y
}

// frontier has the x that paths with a given number of edits have reached, on every
// second diagonal from low to high.
type frontier struct {
	reached   []int
	offset    int
	low, high int
}

// reset begins at x on the diagonal k.
func (f *frontier) reset(k, x int) {
	f.offset = len(f.reached)/2 - k
	f.low, f.high = k, k
	f.set(k, x)
}

func (f *frontier) at(k int) int { return f.reached[k+f.offset] }

func (f *frontier) set(k, x int) { f.reached[k+f.offset] = x }

func (f *frontier) has(k int) bool { return f.low <= k && k <= f.high && (k-f.low)&1 == 0 }

// highest returns the highest diagonal after one more edit. None lies above n.
func (f *frontier) highest(n int) int {
	if f.high == n {
		return n - 1
	}
	return f.high + 1
}

// lowest returns the lowest diagonal after one more edit. None lies below -m.
func (f *frontier) lowest(m int) int {
	if f.low == -m {
		return -m + 1
	}
	return f.low - 1
}

func (f *frontier) widen(n, m int) { f.low, f.high = f.lowest(m), f.highest(n) }

// stepForward returns the highest x on the diagonal k that one more edit reaches.
func (f *frontier) stepForward(k int) int {
	switch {
	case k < f.low:
		return f.at(k + 1)
	case k > f.high:
		return f.at(k-1) + 1
	}
	return max(f.at(k-1)+1, f.at(k+1))
}

// stepBackward returns the lowest x on the diagonal k that one more edit reaches.
func (f *frontier) stepBackward(k int) int {
	switch {
	case k < f.low:
		return f.at(k+1) - 1
	case k > f.high:
		return f.at(k - 1)
	}
	return min(f.at(k-1), f.at(k+1)-1)
}
