package linediff

import "bytes"

// The limits of a text. Together they keep a comparison or a merge to about 100 MiB,
// however short the lines are.
const (
	MaxSize  = 8 << 20
	MaxLines = 400_000
)

// Fits reports whether content is within MaxSize and MaxLines.
func Fits(content []byte) bool {
	return len(content) <= MaxSize && countLines(content) <= MaxLines
}

// Head returns the part of content in which Git looks for a NUL, to tell a binary file.
func Head(content []byte) []byte { return content[:min(len(content), 8000)] }

// Lines is a text cut after each LF. A line includes its LF, which the last may lack.
type Lines struct {
	content []byte
	// starts has the offset of each line, and then that of the end.
	starts []int32
}

// Split cuts content, which it does not copy. The caller checks first that it Fits.
func Split(content []byte) Lines {
	starts := make([]int32, 1, countLines(content)+1)
	var offset int32
	for line := range bytes.Lines(content) {
		offset += int32(len(line))
		starts = append(starts, offset)
	}
	return Lines{content, starts}
}

// Len returns the number of lines.
func (l Lines) Len() int { return len(l.starts) - 1 }

// Line returns one line. The first is line 0.
func (l Lines) Line(i int) []byte { return l.content[l.starts[i]:l.starts[i+1]] }

// Bytes returns the lines of a range.
func (l Lines) Bytes(r Range) []byte { return l.content[l.starts[r.Start]:l.starts[r.End]] }

// Same reports whether lines i and j are equal.
func (l Lines) Same(i, j int) bool { return bytes.Equal(l.Line(i), l.Line(j)) }

// Range is the lines from Start up to but not including End, counted from 0.
type Range struct{ Start, End int }

// Len returns the number of lines.
func (r Range) Len() int { return r.End - r.Start }

func countLines(content []byte) int {
	count := bytes.Count(content, []byte("\n"))
	if len(content) > 0 && content[len(content)-1] != '\n' {
		count++
	}
	return count
}
