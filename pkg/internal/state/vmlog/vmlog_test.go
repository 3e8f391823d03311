package vmlog

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode"
)

func TestEndlessOutputStaysBoundedAndCursorsHold(t *testing.T) {
	dir := t.TempDir()
	const lineSize, lines = 1000, 9000
	line := func(i int) string { return fmt.Sprintf("%0*d\n", lineSize-1, i) }
	for half := range 2 { // as a second supervisor would
		w := NewWriter(dir, Console)
		for i := range lines / 2 {
			_, _ = w.Write([]byte(line(half*lines/2 + i)))
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if files, _ := os.ReadDir(dir); len(files) != 2 {
		t.Fatalf("the log is in %d files", len(files))
	}

	page, err := Read(dir, Console, 0, 1)
	if kept := lines*lineSize - page.Lost; err != nil || kept < partSize || kept > 2*(partSize+lineSize) {
		t.Fatalf("%d bytes are kept (%v)", kept, err)
	}
	for page.More {
		next := int(page.Next / lineSize)
		page, err = Read(dir, Console, page.Next, 500)
		if err != nil || page.Lost != 0 || len(page.Text) > maxPage || !strings.HasPrefix(page.Text, line(next)) {
			t.Fatalf("the page at line %d is wrong (%v)", next, err)
		}
	}
	tail, err := Tail(dir, Console, 0, 2)
	atEnd := tail.Next == page.Next && tail.Next == End(dir, Console)
	if err != nil || tail.Text != line(lines-2)+line(lines-1) || !atEnd {
		t.Errorf("the tail ends at %d, the pages at %d (%v)", tail.Next, page.Next, err)
	}
}

func FuzzPlain(f *testing.F) {
	f.Add("a\x1b[31mb\x1b]0;title\ac\r\n\u009b2J\u202e\x1b\x1b[m[m")
	f.Fuzz(func(t *testing.T, text string) {
		isControl := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
		if plain := Plain(text); strings.ContainsFunc(plain, isControl) {
			t.Fatalf("%q became %q", text, plain)
		}
	})
}
