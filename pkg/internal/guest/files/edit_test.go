package files_test

import (
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func TestEditKeepsTheEncoding(t *testing.T) {
	for _, encoding := range encodings {
		user := userWith(t, "f", encoded(encoding, "é\r\none\r\n😀\r\n"))
		edited, err := user.Edit(wire.EditFile{Path: "f", Old: "one\n😀", New: "€\n\u0a00"})
		got := content(user, "f")
		if err != nil || edited.Line != 2 || got != encoded(encoding, "é\r\n€\r\n\u0a00\r\n") {
			t.Errorf("%q: got %q, %+v, %v", encoding, got, edited, err)
		}
	}
}

func TestEditRefusesWhatItWouldCorrupt(t *testing.T) {
	for _, c := range []struct{ text, old, replacement, cause string }{
		{"\x7fELF\x02\x01\x00 a", "a", "b", "binary"},
		{"a" + strings.Repeat("\n", 100_000) + "\x00", "a", "b", "binary"},
		{"%PDF a\xe2\x01\x9c", "a", "b", "binary"},
		{"a\x00\n\x00", "a", "b", "binary"},
		{"\xff\xfe\x00\x00a\x00\x00\x00", "a", "b", "binary"},
		{"\xff\xfea\x00\x00\xd8b\x00", "a", "b", "damaged"},
		{"\xff\xfea\x00b", "a", "b", "damaged"},
		{"caf\xe9 a", " a", " é", "mix two encodings"},
		{"\xe9 ü", "ü", "üü", "mix two encodings"},
		{"caf\xe9", "café", "tea", "not UTF-8"},
		{"caf\xe9", "caf\ufffd", "tea", "not UTF-8"},
	} {
		user := userWith(t, "f", c.text)
		_, err := user.Edit(wire.EditFile{Path: "f", Old: c.old, New: c.replacement})
		refused := errdefs.Is(err, api.CodeInvalidArgument) && strings.Contains(err.Error(), c.cause)
		if !refused || content(user, "f") != c.text {
			t.Errorf("%.20q: got %v, and the file is %.20q", c.text, err, content(user, "f"))
		}
	}
}

func TestANewlineMatchesEitherLineEnd(t *testing.T) {
	user := userWith(t)
	toLF := strings.NewReplacer("\r\n", "\n").Replace
	text := func(t *rapid.T, label string, least, most int, parts ...string) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), least, most).Draw(t, label), "")
	}
	rapid.Check(t, func(t *rapid.T) {
		before := text(t, "before", 0, 20, "a", "b", "\n", "\r\n")
		old, replacement := text(t, "old", 1, 3, "a", "\n"), text(t, "new", 0, 4, "c", "\n")
		edit := func(replacement string) (string, wire.Edited) {
			if err := os.WriteFile(user.Dir+"/f", []byte(before), 0o600); err != nil {
				t.Fatal(err)
			}
			edited, _ := user.Edit(wire.EditFile{Path: "f", Old: old, New: replacement, All: true})
			return content(user, "f"), edited
		}
		after, edited := edit(replacement)
		if toLF(after) != strings.ReplaceAll(toLF(before), old, replacement) ||
			edited.Replacements != strings.Count(toLF(before), old) {
			t.Fatalf("got %q, %+v", after, edited)
		}
		if after, _ = edit(strings.ToUpper(old)); strings.ToLower(after) != before {
			t.Fatalf("an edit that changes no line end gave %q", after)
		}
	})
}

func TestAppendedTextTakesTheEncodingOfTheFile(t *testing.T) {
	for _, c := range []struct {
		added string
		text  bool
	}{{"é\n", true}, {"\xe9\x00\n\x00", true}, {"\xe9\x00\n\x00", false}} {
		user := userWith(t, "f", encoded(textfile.UTF16LE, "a\n"))
		_, err := user.Write(wire.WriteFile{Path: "f", Append: true, Text: c.text}, strings.NewReader(c.added))
		if got := content(user, "f"); err != nil || got != encoded(textfile.UTF16LE, "a\né\n") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestAppendedTextDoesNotMixEncodings(t *testing.T) {
	for _, c := range []struct {
		file, added string
		refused     bool
	}{
		{"caf\xe9\n", "é\n", true},
		{"caf\xe9", "é", true},
		{strings.Repeat("€", 100_000), "é", false},
		{strings.Repeat("a\n", 50_000) + "caf\xe9\n", strings.Repeat("b\n", 50_000) + "é", true},
		{"caf\xe9\n", "tea\n", false},
		{"caf\xe9\n", "th\xe9\n", false},
		{"café\n", "é\n", false},
		{"\x00\xe9\n", "é\n", false},
		{"caf\xc3", "\xa9 é", false},
	} {
		user := userWith(t, "f", c.file)
		_, err := user.Write(wire.WriteFile{Path: "f", Append: true, Text: true}, strings.NewReader(c.added))
		want := c.file + c.added
		if c.refused {
			want = c.file
		}
		if errdefs.Is(err, api.CodeInvalidArgument) != c.refused || content(user, "f") != want {
			t.Errorf("%.20q after %.20q: got %v, and the file is %.40q", c.added, c.file, err, content(user, "f"))
		}
	}
}
