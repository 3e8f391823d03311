package envfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func host(key string) (string, bool) { return "from the host", key == "PASSED" }

func read(t *testing.T, content string) ([]string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "app.env")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path, host)
}

const sample = `# settings
PLAIN=a b
export QUOTED="say \"hi\"\tC:\dir"  # why
  SPACED = 'no \n $escape'
PASSWORD=p$w#1 # not this
URL=http://example.test/?a=b#c
EMPTY=
COMMENTED= # nothing
PASSED # as=is
UNSET
KEY="one
two"
export=café
`

func TestSavedInAnyWay(t *testing.T) {
	want := []string{
		"PLAIN=a b", "QUOTED=say \"hi\"\tC:\\dir", `SPACED=no \n $escape`,
		"PASSWORD=p$w#1", "URL=http://example.test/?a=b#c",
		"EMPTY=", "COMMENTED=", "PASSED=from the host", "KEY=one\ntwo", "export=café",
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"clean":           sample,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(sample, "\n", "\r"),
		"trailing spaces": strings.ReplaceAll(strings.ReplaceAll(sample, "\n", " \t\n"), "one \t", "one"),
		"no last newline": strings.TrimSpace(sample),
		"UTF-16":          utf16,
	} {
		if got, err := read(t, content); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheLineAndNoSecret(t *testing.T) {
	for content, want := range map[string]string{
		"A=1\nB=\"secret\nC=3\n": "line 2: the value of B has no closing quote",
		"A='1\n2'\nB='a'secret":  "line 3: the value of B goes on",
		"\n=secret":              "line 2: it does not start with the name",
		"my secret=1":            "line 1: it does not start with the name",
		"A\x00=\x00":             "line 1: it holds a NUL",
	} {
		_, err := read(t, content)
		if !errdefs.Is(err, api.CodeInvalidArgument) ||
			!strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", content, err)
		}
	}
	if _, err := Read("/dev/zero", host); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("an endless file gave %v", err)
	}
}

func TestAnyValueCanBeQuoted(t *testing.T) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`)
	rapid.Check(t, func(t *rapid.T) {
		value := strings.ReplaceAll(rapid.String().Draw(t, "value"), "\x00", "")
		got, _, err := parse(`A="`+quote.Replace(value)+"\"\nB=1", host)
		if err != nil || !slices.Equal(got, []string{"A=" + value, "B=1"}) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		variables, _, _ := parse(text, host)
		for _, variable := range variables {
			if strings.Index(variable, "=") < 1 || strings.Contains(variable, "\x00") {
				t.Fatalf("got %q", variable)
			}
		}
	})
}
