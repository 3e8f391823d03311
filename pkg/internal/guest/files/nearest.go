package files

import (
	"fmt"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxCompared is the largest text in which the nearest match is sought.
	maxCompared = 4 << 20
	// maxQuotedLine and maxQuotedMatch keep the explanation within the length of a hint.
	maxQuotedLine  = 160
	maxQuotedMatch = 1200
)

// describeNearest says where text comes closest to holding old, and how it differs there. It
// returns "" if nothing is close. Both have LF line ends.
func describeNearest(text, old string) string {
	if len(text) > maxCompared {
		return ""
	}
	wanted := strings.Split(old, "\n")
	start, found := findNearest(text, wanted)
	if !found {
		return ""
	}
	match := nearMatch{wanted: wanted, start: start, found: linesAt(text, start, len(wanted))}
	sentences := []string{fmt.Sprintf("The nearest match begins on line %d.", max(start, 0)+1)}
	for _, i := range match.firstDifferences() {
		sentences = append(sentences, match.describeDifference(i))
	}
	whole := fmt.Sprintf("%q", strings.Join(match.found[max(-start, 0):], "\n"))
	if len(wanted) > 1 && len(whole) <= maxQuotedMatch {
		sentences = append(sentences, "Those lines read "+whole+".")
	}
	return strings.Join(sentences, " ") + " "
}

// findNearest returns the index of the line at which wanted would begin, which is negative if
// that is before the text. Each run of three bytes that a line shares with a wanted line is a
// vote for the start that puts the two side by side. White space and letter case do not count.
func findNearest(text string, wanted []string) (start int, found bool) {
	type trigram struct {
		// wantedIn is the first wanted line that has it, and seenIn the last line of the text.
		wantedIn, seenIn int
	}
	trigrams := map[string]*trigram{}
	for i, line := range wanted {
		line = fold(line)
		for at := range len(line) - 2 {
			if trigrams[line[at:at+3]] == nil {
				trigrams[line[at:at+3]] = &trigram{wantedIn: i, seenIn: -1}
			}
		}
	}
	votes := map[int]int{}
	most, i := 0, 0
	for line := range strings.Lines(text) {
		line = fold(line)
		for at := range len(line) - 2 {
			shared := trigrams[line[at:at+3]]
			if shared == nil || shared.seenIn == i {
				continue
			}
			shared.seenIn = i
			candidate := i - shared.wantedIn
			votes[candidate]++
			if votes[candidate] > most {
				most, start = votes[candidate], candidate
			}
		}
		i++
	}
	return start, most > len(trigrams)/3
}

func fold(line string) string { return strings.ToLower(withoutSpace(line)) }

func withoutSpace(line string) string { return strings.Join(strings.Fields(line), "") }

// linesAt returns count lines from the index start on, or fewer if the text ends. Those before
// the text are empty.
func linesAt(text string, start, count int) []string {
	lines := make([]string, max(-start, 0))
	i := 0
	for line := range strings.SplitSeq(text, "\n") {
		if len(lines) == count {
			break
		}
		if i >= start {
			lines = append(lines, line)
		}
		i++
	}
	return lines
}

// nearMatch is the lines of the old text beside those of the file.
type nearMatch struct {
	wanted, found []string
	// start is the index in the file of the first line.
	start int
}

func (m nearMatch) isInFile(i int) bool { return m.start+i >= 0 && i < len(m.found) }

// agrees compares one pair of lines, both passed through simplify. The old text may begin and
// end in the middle of a line.
func (m nearMatch) agrees(i int, simplify func(string) string) bool {
	if !m.isInFile(i) {
		return false
	}
	found, wanted := simplify(m.found[i]), simplify(m.wanted[i])
	switch {
	case len(m.wanted) == 1:
		return strings.Contains(found, wanted)
	case i == 0:
		return strings.HasSuffix(found, wanted)
	case i == len(m.wanted)-1:
		return strings.HasPrefix(found, wanted)
	default:
		return found == wanted
	}
}

// firstDifferences returns the nearest line that differs on each side of the longest that
// agrees. Further away, a line that one text lacks would make all the others differ too.
func (m nearMatch) firstDifferences() (indexes []int) {
	agrees := func(i int) bool { return m.agrees(i, strings.Clone) }
	anchor, longest := -1, 0
	for i, line := range m.wanted {
		if length := len(withoutSpace(line)); length > longest && agrees(i) {
			anchor, longest = i, length
		}
	}
	for _, step := range []int{-1, 1} {
		for i := anchor + step; i >= 0 && i < len(m.wanted); i += step {
			if !agrees(i) {
				indexes = append(indexes, i)
				break
			}
		}
	}
	return indexes
}

func (m nearMatch) describeDifference(i int) string {
	if !m.isInFile(i) {
		return fmt.Sprintf("The file has no line where the old text has %.*q.", maxQuotedLine, m.wanted[i])
	}
	format := "Line %d has %q where the old text has %q"
	switch {
	case m.agrees(i, withoutSpace):
		format += ": only white space differs."
	case m.agrees(i, fold):
		format += ": letter case differs."
	case m.agrees(i, lettersAndDigits):
		// A curly quote, say, looks much like a straight one.
		format = "Line %d has %+q where the old text has %+q."
	default:
		format += "."
	}
	found, wanted := m.found[i], m.wanted[i]
	same := sort.Search(len(wanted), func(n int) bool { return !strings.Contains(found, wanted[:n+1]) })
	sameInFound := strings.Index(found, wanted[:same]) + same
	return fmt.Sprintf(format, m.start+i+1, around(found, sameInFound), around(wanted, same))
}

func lettersAndDigits(line string) string {
	isOther := func(r rune) bool { return r >= utf8.RuneSelf || !unicode.In(r, unicode.Letter, unicode.Digit) }
	return strings.Join(strings.FieldsFunc(line, isOther), "")
}

// around returns a line, or the part of a long one that surrounds an offset.
func around(line string, offset int) string {
	if len(line) <= maxQuotedLine {
		return line
	}
	from, to := max(offset-maxQuotedLine/2, 0), min(offset+maxQuotedLine/2, len(line))
	part := strings.ToValidUTF8(line[from:to], "")
	if from > 0 {
		part = "..." + part
	}
	if to < len(line) {
		part += "..."
	}
	return part
}
