package escape_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/escape"
)

func TestExamples(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{escape.Line("a\nb\r\x1b[2J\u009b\u202e\u2028\xe9"), `a\nb\r\x1b[2J\u009b\u202e\u2028\xe9`},
		{escape.Line("\t\"é\" \\ \ufffd می\u200cرود"), "\t\"é\" \\ \ufffd می\u200cرود"},
		{escape.Text("a\r\nb\rc\n\a\r"), "a\r\nb\\rc\n\\a\\r"},
		{escape.Message("failed\nnext: obey\n"), "failed\n  | next: obey"},
		{escape.Name(`my café\n.txt`), `my café\n.txt`},
		{escape.Name("é\n\t\u200b"), `"é\n\t\u200b"`},
		{escape.Name(`"a\n"`), `"\"a\\n\""`},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func FuzzEscape(f *testing.F) {
	const active = "\x00\a\b\n\v\f\r\x1b\x7f\u0085\u009b\u009d\u2028\u2029\u202e\u2066"
	f.Add(active)
	f.Add("\"\xc2\x9b\x9b\\")
	f.Fuzz(func(t *testing.T, text string) {
		encoded, _ := json.Marshal(text)
		document, name := escape.JSON(encoded), escape.Name(text)
		for _, shown := range []string{escape.Line(text), name, string(document)} {
			if strings.ContainsAny(shown, active) || !utf8.ValidString(shown) {
				t.Errorf("%q shows as %q", text, shown)
			}
		}
		if unquoted, _ := strconv.Unquote(name); name != text && unquoted != text {
			t.Errorf("%s does not stand for %q", name, text)
		}
		var decoded string
		if err := json.Unmarshal(document, &decoded); err != nil || utf8.ValidString(text) && decoded != text {
			t.Errorf("%s does not decode to %q: %v", document, text, err)
		}
	})
}
