package job

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

// Excerpt is a writer that keeps the first and the last Limit/2 bytes.
type Excerpt struct {
	Limit int

	head, tail []byte
	total      int64
}

func (e *Excerpt) Write(p []byte) (int, error) {
	half := e.Limit / 2
	e.total += int64(len(p))
	roomInHead := e.Limit - half - len(e.head)
	toHead := min(len(p), roomInHead)
	e.head = append(e.head, p[:toHead]...)
	// Of the rest, no more than the last half can stay.
	e.tail = append(e.tail, p[max(toHead, len(p)-half):]...)
	if len(e.tail) > half {
		e.tail = e.tail[len(e.tail)-half:]
	}
	return len(p), nil
}

// Bytes returns what was written, and how much is missing from its middle. A
// line marks the cut, which never splits a character.
func (e *Excerpt) Bytes() (data []byte, missing int64) {
	if e.total <= int64(e.Limit) {
		return append(slices.Clip(e.head), e.tail...), 0
	}
	head := TrimPartialRune(e.head)
	tail := skipPartialRune(e.tail)
	missing = e.total - int64(len(head)+len(tail))
	return fmt.Appendf(nil, "%s\n[… %d bytes not shown …]\n%s", head, missing, tail), missing
}

// skipPartialRune drops the first bytes of a text that begins in the middle of a character.
func skipPartialRune(text []byte) []byte {
	for range utf8.UTFMax - 1 {
		if len(text) == 0 || utf8.RuneStart(text[0]) {
			break
		}
		text = text[1:]
	}
	return text
}

// TrimPartialRune drops the last bytes of a text that ends in the middle of a character.
func TrimPartialRune(text []byte) []byte {
	earliest := max(len(text)-utf8.UTFMax+1, 0)
	for i := len(text) - 1; i >= earliest; i-- {
		if !utf8.RuneStart(text[i]) {
			continue
		}
		if utf8.FullRune(text[i:]) {
			return text
		}
		return text[:i]
	}
	return text
}
