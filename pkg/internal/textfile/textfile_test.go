package textfile_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func TestDecode(t *testing.T) {
	for file, want := range map[string]string{
		"":                      "",
		"a":                     "a",
		"caf\xe9":               "caf\xe9",
		"\ufeffcaf\xe9":         "caf\xe9",
		"\xff\xfe":              "",
		"\xff\xfe\xe9\x00":      "é",
		"\xfe\xff\x00\xe9":      "é",
		"\xff\xfea\x00b":        "a\ufffd",
		"\xff\xfe=\xd8\x00\xde": "😀",
	} {
		if got := string(textfile.Decode([]byte(file))); got != want {
			t.Errorf("%q: got %q, want %q", file, got, want)
		}
	}
}

func TestTrimUTF8MarkLeavesAllElse(t *testing.T) {
	for file, want := range map[string]string{
		"\ufeffcaf\xe9": "caf\xe9",
		"\ufeff\ufeffa": "\ufeffa",
		"\xff\xfea\x00": "\xff\xfea\x00",
	} {
		if got := textfile.TrimUTF8Mark(file); got != want {
			t.Errorf("%q: got %q, want %q", file, got, want)
		}
	}
}

func TestEncodeUndoesDecode(t *testing.T) {
	encodings := rapid.SampledFrom([]textfile.Encoding{textfile.UTF8, textfile.UTF16LE, textfile.UTF16BE})
	// Beside each other, U+0A00 and U+0100 hold the bytes of a newline.
	texts := rapid.StringOf(rapid.SampledFrom([]rune("a\n\r\u0a00\u0100\u010a\ufeff😀")))
	rapid.Check(t, func(t *rapid.T) {
		encoding, text := encodings.Draw(t, "encoding"), texts.Draw(t, "text")
		file := encoding.Encode([]byte(text))
		if textfile.EncodingOf(file) != encoding || string(textfile.Decode(file)) != text {
			t.Fatalf("%q does not read as %q", file, text)
		}
		want := -1
		if line, _, found := strings.Cut(text, "\n"); found {
			want = len(encoding.Encode([]byte(line + "\n")))
		}
		if got := encoding.LineEnd(file); got != want {
			t.Fatalf("the first line of %q ends at %d, want %d", file, got, want)
		}
	})
}

func TestReadFileHoldsTheTextToItsLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	text := bytes.Repeat([]byte("a"), 1024)
	if err := os.WriteFile(path, textfile.UTF16LE.Encode(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := textfile.ReadFile(path, 1024); err != nil || !bytes.Equal(got, text) {
		t.Errorf("got %.20q, %v", got, err)
	}
	_, err := textfile.ReadFile("/dev/zero", 1<<20)
	if !errdefs.Is(err, api.CodeLimitExceeded) || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("an endless file: got %v", err)
	}
}
