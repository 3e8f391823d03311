package job

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzExcerpt(f *testing.F) {
	f.Add(strings.Repeat("é😀", 20), uint8(5))
	f.Add("short", uint8(0))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		e := Excerpt{Limit: 16}
		for piece := range slices.Chunk([]byte(text), int(size)+1) {
			_, _ = e.Write(piece)
		}
		data, missing := e.Bytes()
		if len(text) <= e.Limit {
			if string(data) != text || missing != 0 {
				t.Fatalf("%q became %q", text, data)
			}
			return
		}
		head, tail, _ := strings.Cut(string(data), fmt.Sprintf("\n[… %d bytes not shown …]\n", missing))
		keepsEnds := strings.HasPrefix(text, head) && strings.HasSuffix(text, tail)
		addsUp := len(head)+len(tail)+int(missing) == len(text)
		splitsCharacter := utf8.ValidString(text) && !utf8.Valid(data)
		if !keepsEnds || !addsUp || splitsCharacter {
			t.Fatalf("%q became %q", text, data)
		}
	})
}
