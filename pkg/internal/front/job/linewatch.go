package job

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

const (
	// maxWatchedLine is how much of the end of an unfinished line is kept for the next look.
	maxWatchedLine = 64 << 10
	// watchStep is how much output is read at a time.
	watchStep = 1 << 20
)

// LineWatch looks for a line in the output of a job, as that grows. The lines of stdout and
// those of stderr are kept apart, however their pieces are mixed.
type LineWatch struct {
	output  jobdir.Dir
	pattern *regexp.Regexp
	next    int64
	// unfinished has the last line of stdout and of stderr, while it has no end.
	unfinished [2][]byte

	// Matched says that a line has been found, and Line is the first.
	Matched bool
	Line    []byte
}

// WatchLines begins a watch at an offset. A line that is unfinished there counts whole, so that
// a caller who goes on from its last page misses none.
func WatchLines(output jobdir.Dir, pattern *regexp.Regexp, offset int64) *LineWatch {
	w := &LineWatch{output: output, pattern: pattern, next: offset}
	if offset == 0 {
		return w
	}
	start := max(offset-maxWatchedLine, 0)
	before := output.Read(start, int(offset-start))
	if before.Lost > 0 {
		return w
	}
	w.next = max(before.Next, offset)
	for i, data := range [][]byte{before.Stdout, before.Stderr} {
		line := data[bytes.LastIndexByte(data, '\n')+1:]
		// A prompt that matched already must not match again when its line ends.
		if !w.matchesUnfinished(line) {
			w.unfinished[i] = line
		}
	}
	return w
}

// Look reads the output that has come since the last look, and reports whether a line has
// matched. ended says that no more will come.
func (w *LineWatch) Look(ended bool) bool {
	// A job that writes faster than this reads must not keep it here.
	for end := w.output.End(); w.next < end && !w.Matched; {
		window := w.output.Read(w.next, watchStep)
		if window.Next == w.next {
			break
		}
		if window.Lost > 0 {
			w.unfinished = [2][]byte{}
		}
		w.next = window.Next
		for i, data := range [][]byte{window.Stdout, window.Stderr} {
			w.unfinished[i] = w.takeLines(slices.Concat(w.unfinished[i], data))
		}
	}
	for _, line := range w.unfinished {
		if len(line) > 0 && (ended || w.matchesUnfinished(line)) {
			w.try(line)
		}
	}
	return w.Matched
}

// takeLines tries the whole lines of data, and returns the rest.
func (w *LineWatch) takeLines(data []byte) []byte {
	for {
		line, rest, hasEnd := bytes.Cut(data, []byte("\n"))
		if !hasEnd {
			break
		}
		w.try(line)
		data = rest
	}
	if len(data) <= maxWatchedLine {
		return data
	}
	if w.matchesUnfinished(data) {
		w.try(data)
	}
	return data[len(data)-maxWatchedLine:]
}

func (w *LineWatch) try(line []byte) {
	line = bytes.TrimSuffix(line, []byte("\r"))
	if !w.Matched && w.pattern.Match(line) {
		w.Matched = true
		w.Line = line
	}
}

// matchesUnfinished reports whether a line without an end, such as a prompt, matches even if it
// goes on. So ready$ does not match the start of "readying".
func (w *LineWatch) matchesUnfinished(line []byte) bool {
	return w.pattern.Match(line) && w.pattern.Match(slices.Concat(line, []byte("x")))
}
