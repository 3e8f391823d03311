package job

import (
	"fmt"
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
	n := min(len(p), e.Limit-half-len(e.head))
	e.head = append(e.head, p[:n]...)
	e.tail = append(e.tail, p[max(n, len(p)-half):]...)
	if len(e.tail) > half {
		e.tail = e.tail[len(e.tail)-half:]
	}
	return len(p), nil
}

// Bytes returns what was written, and how much is missing from its middle. A
// line marks the cut, which never splits a character.
func (e *Excerpt) Bytes() (data []byte, missing int64) {
	head, tail := e.head, e.tail
	if e.total <= int64(e.Limit) {
		return append(head[:len(head):len(head)], tail...), 0
	}
	head = TrimPartialRune(head)
	for n := 1; n < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); n++ {
		tail = tail[1:]
	}
	missing = e.total - int64(len(head)+len(tail))
	return fmt.Appendf(nil, "%s\n[… %d bytes not shown …]\n%s", head, missing, tail), missing
}

// TrimPartialRune drops the start of a character whose end has not come.
func TrimPartialRune(text []byte) []byte {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRune(text[i:]) {
				return text[:i]
			}
			break
		}
	}
	return text
}
