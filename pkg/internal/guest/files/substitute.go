package files

import (
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// apply makes an edit. A newline in the old text matches LF and CRLF alike, and
// the new text gets the line ends of the place that it goes to.
func apply(text string, edit wire.EditFile) (string, wire.EditOutcome, error) {
	// Old text that spells out a carriage return is about line ends, so it must match exactly.
	literal := strings.Contains(edit.Old, "\r") && strings.Contains(text, edit.Old)
	searched := text
	old := edit.Old
	if !literal {
		searched = toLF(text)
		old = toLF(old)
	}
	first := strings.Index(searched, old)
	last := strings.LastIndex(searched, old)
	count := strings.Count(searched, old)
	lineAt := func(offset int) int { return 1 + strings.Count(searched[:offset], "\n") }
	if old == "" || first < 0 {
		// The file's text goes in the hint, since the audit trail keeps the message.
		return "", wire.EditOutcome{}, errdefs.New(api.CodeNotFound,
			"the text to replace is not in %s", edit.Path).
			WithHint("%sIt has to match exactly, spaces and tabs included. "+
				"Read the file again with `mirage file read` (file_read).", describeNearest(searched, old))
	}
	if !edit.All && last != first {
		// Two occurrences that overlap are counted as one, so count may be 1.
		return "", wire.EditOutcome{}, errdefs.New(api.CodeInvalidArgument,
			"the text to replace occurs %d times in %s, first on line %d and last on line %d",
			max(count, 2), edit.Path, lineAt(first), lineAt(last)).
			WithHint("Add the lines around it until it is unique, " +
				"or replace all occurrences with --all (replace_all).")
	}
	growth := count * (len(edit.New) - len(old))
	if growth > max(wire.MaxEdited-len(text), 0) {
		return "", wire.EditOutcome{}, tooLarge(edit.Path)
	}
	edited := wire.EditOutcome{Replacements: count, Line: lineAt(first)}
	if literal {
		return strings.ReplaceAll(text, old, edit.New), edited, nil
	}
	return replaceAcrossLineEnds(text, searched, edit), edited, nil
}

func toLF(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// replaceAcrossLineEnds finds the old text in searched, which is toLF(text), and
// replaces it in text.
func replaceAcrossLineEnds(text, searched string, edit wire.EditFile) string {
	old := toLF(edit.Old)
	lines := strings.Split(toLF(edit.New), "\n")
	if toLF(edit.New) == old && edit.New != edit.Old {
		lines = []string{edit.New} // The line ends are all that the edit changes.
	}
	ends := lineEnds{text: text}
	var after strings.Builder
	done := 0
	for {
		unchanged, rest, found := strings.Cut(searched, old)
		if !found {
			return after.String() + text[done:]
		}
		start := advance(text, done, len(unchanged))
		end := advance(text, start, len(old))
		after.WriteString(text[done:start])
		// Each new line takes the end of the old line in its place, or of the last of them.
		at := start
		for _, line := range lines[:len(lines)-1] {
			lineEnd, next := ends.after(at)
			after.WriteString(line)
			after.WriteString(lineEnd)
			if next < end {
				at = next
			}
		}
		after.WriteString(lines[len(lines)-1])
		searched = rest
		done = end
	}
}

// advance returns the offset in text that lies n bytes after offset, where a CRLF counts as one.
func advance(text string, offset, n int) int {
	for n > 0 {
		at := strings.Index(text[offset:min(offset+n+1, len(text))], "\r\n")
		if at < 0 {
			break
		}
		offset += at + len("\r\n")
		n -= at + 1
	}
	return offset + n
}

// lineEnds tells how the lines of a text end. It remembers its last answer, so
// that a long line with many replacements is scanned only once.
type lineEnds struct {
	text string
	// next is the offset after the line that was last asked about, and end its end.
	next int
	end  string
}

// after returns the end of the line at offset, and the offset of the next line.
// A last line without an end counts as ending like the line before it.
func (l *lineEnds) after(offset int) (end string, next int) {
	if offset < l.next {
		return l.end, l.next
	}
	newline := strings.IndexByte(l.text[offset:], '\n')
	if newline >= 0 {
		newline += offset
		l.next = newline + 1
	} else {
		newline = strings.LastIndexByte(l.text, '\n')
		l.next = len(l.text)
	}
	l.end = "\n"
	if newline > 0 && l.text[newline-1] == '\r' {
		l.end = "\r\n"
	}
	return l.end, l.next
}
