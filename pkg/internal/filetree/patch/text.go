package patch

import (
	"bytes"
	"fmt"
	"hash"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/filetree/linediff"
)

const (
	// contextLines is how many unchanged lines are shown around a change.
	contextLines = 3
	// maxHeading is how many bytes of a function's first line follow a hunk's numbers.
	maxHeading = 80
)

// section is what follows one "@@" line: hunks that lie close together, with context.
type section struct {
	linediff.Hunk
	hunks []linediff.Hunk
}

func (c *change) sections() iter.Seq[section] {
	return func(yield func(section) bool) {
		for rest := c.hunks; len(rest) > 0; {
			count := 1
			for count < len(rest) && rest[count].Old.Start-rest[count-1].Old.End <= 2*contextLines {
				count++
			}
			first, last := rest[0], rest[count-1]
			above := min(contextLines, first.Old.Start)
			below := min(contextLines, c.oldLines.Len()-last.Old.End)
			s := section{hunks: rest[:count]}
			s.Old = linediff.Range{Start: first.Old.Start - above, End: last.Old.End + below}
			s.New = linediff.Range{Start: first.New.Start - above, End: last.New.End + below}
			if !yield(s) {
				return
			}
			rest = rest[count:]
		}
	}
}

// isSafeToPrint reports whether all the lines that the diff shows can stay as they are.
func (c *change) isSafeToPrint() bool {
	for s := range c.sections() {
		if !isSafe(c.oldLines.Bytes(s.Old)) || !isSafe(c.newLines.Bytes(s.New)) {
			return false
		}
	}
	return true
}

func isSafe(text []byte) bool {
	for line := range bytes.Lines(text) {
		if !isPlainASCII(line) && escape.Text(string(line)) != string(line) {
			return false
		}
	}
	return true
}

// isPlainASCII spares most lines the slower look of package escape.
func isPlainASCII(line []byte) bool {
	for _, b := range line {
		if b > '~' || b < ' ' && b != '\t' && b != '\n' {
			return false
		}
	}
	return true
}

// writeText writes a unified diff, in which unsafe characters are spelled out.
func (c *change) writeText(p printer) {
	c.writeIndex(p, c.Old.hashOf(c.oldLines), c.New.hashOf(c.newLines), shortID)
	if len(c.hunks) == 0 {
		return
	}
	p.line("--- %s", endLabel(p.label("a/", c.Old)))
	p.line("+++ %s", endLabel(p.label("b/", c.New)))

	heading, searched := "", 0
	for s := range c.sections() {
		for line := s.Old.Start - 1; line >= searched; line-- {
			if beginsFunction(c.oldLines.Line(line)) {
				heading = " " + formatHeading(c.oldLines.Line(line))
				break
			}
		}
		searched = s.Old.Start
		p.line("@@ -%s +%s @@%s", formatRange(s.Old), formatRange(s.New), heading)

		next := s.Old.Start
		for _, hunk := range s.hunks {
			p.content(" ", c.oldLines.Bytes(linediff.Range{Start: next, End: hunk.Old.Start}))
			p.content("-", c.oldLines.Bytes(hunk.Old))
			p.content("+", c.newLines.Bytes(hunk.New))
			next = hunk.Old.End
		}
		p.content(" ", c.oldLines.Bytes(linediff.Range{Start: next, End: s.Old.End}))
	}
}

func (s Side) hashOf(lines linediff.Lines) hash.Hash {
	blob := s.newBlobHash()
	blob.Write(lines.Bytes(linediff.Range{End: lines.Len()}))
	return blob
}

// content writes lines of a file, each after a sign.
func (p printer) content(sign string, text []byte) {
	for line := range bytes.Lines(text) {
		shown := string(line)
		if !isPlainASCII(line) {
			shown = escape.Text(shown)
		}
		p.write(p.margin, sign, shown)
		if line[len(line)-1] != '\n' {
			p.write("\n")
			p.line(`\ No newline at end of file`)
		}
	}
}

// endLabel marks the end of a name that has spaces with a tab, as Git does.
func endLabel(label string) string {
	if strings.Contains(label, " ") {
		return label + "\t"
	}
	return label
}

// formatRange counts from 1. An empty range is named by the line before it.
func formatRange(r linediff.Range) string {
	switch r.Len() {
	case 0:
		return fmt.Sprintf("%d,0", r.Start)
	case 1:
		return fmt.Sprint(r.Start + 1)
	}
	return fmt.Sprintf("%d,%d", r.Start+1, r.Len())
}

// beginsFunction is Git's guess for any language: a name at the left margin.
func beginsFunction(line []byte) bool {
	b := line[0]
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || b == '_' || b == '$'
}

// formatHeading shortens a line. Git does not read it back, so it can always be escaped.
func formatHeading(line []byte) string {
	end := min(len(line), maxHeading)
	for end > 0 && end < len(line) && !utf8.RuneStart(line[end]) {
		end--
	}
	return escape.Line(strings.TrimRight(string(line[:end]), " \t\r\n"))
}
