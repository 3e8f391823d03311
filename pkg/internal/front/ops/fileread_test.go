package ops

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// guestFile is one file, read through a real agent.
type guestFile struct {
	guest guestFiles
	path  string
}

func newGuestFile(t *testing.T) guestFile {
	return guestFile{guestFiles{Client: agenttest.Start(t)}, filepath.Join(t.TempDir(), "f")}
}

func (f guestFile) write(t rapid.TB, content []byte) {
	if err := os.WriteFile(f.path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func (f guestFile) read(t rapid.TB, in api.FileReadArgs) api.FileReadResult {
	in.Path = f.path
	result, err := readFile(context.Background(), f.guest, in)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func (f guestFile) stream(t rapid.TB, in api.FileReadArgs) (string, []string) {
	in.Path = f.path
	var printed bytes.Buffer
	in.ConvertText = true
	result, err := streamFile(context.Background(), f.guest, in, &printed)
	if err != nil {
		t.Fatal(err)
	}
	return printed.String(), result.Notices
}

func TestTextReadsAlikeInEachEncoding(t *testing.T) {
	file := newGuestFile(t)
	encodings := rapid.SampledFrom([]textfile.Encoding{textfile.Unmarked, textfile.UTF16LE, textfile.UTF16BE})
	rapid.Check(t, func(t *rapid.T) {
		text := "first\r\n" + rapid.StringOf(rapid.SampledFrom([]rune("a\né€😀\u0a00\u0100\ufeff"))).Draw(t, "text")
		file.write(t, encodings.Draw(t, "encoding").Encode([]byte(text)))

		var joined string
		size := rapid.IntRange(4, 30).Draw(t, "page")
		for page := (api.FileReadResult{Truncated: true}); page.Truncated; joined += page.Content {
			page = file.read(t, api.FileReadArgs{Offset: page.NextOffset, MaxBytes: size})
		}
		if printed, _ := file.stream(t, api.FileReadArgs{}); joined != text || printed != text {
			t.Fatalf("the pages give %q, and the stream %q", joined, printed)
		}

		lines := strings.SplitAfter(text, "\n")
		part := api.FileReadArgs{StartLine: rapid.IntRange(1, len(lines)).Draw(t, "line"), MaxLines: 1}
		printed, _ := file.stream(t, part)
		if got, want := file.read(t, part), lines[part.StartLine-1]; got.Content != want || printed != want {
			t.Fatalf("the line reads as %+v, and prints as %q", got, printed)
		}

		tail := file.read(t, api.FileReadArgs{Offset: -int64(rapid.IntRange(7, 30).Draw(t, "tail"))})
		if tail.Encoding != "text" || !strings.HasSuffix(text, tail.Content) {
			t.Fatalf("the tail reads as %+v", tail)
		}
	})
}

func TestReadSaysWhatIsNotUTF8(t *testing.T) {
	file := newGuestFile(t)
	for _, c := range []struct {
		content, encoding string
		notices           []string
	}{
		{"café\x1b[0m\x01", "text", nil},
		{"caf\xe9\r\n", "text", []string{notUTF8Notice}},
		{"\xa35\n", "text", []string{notUTF8Notice}},
		{"a\x00b", "base64", nil},
		{"\xff\x01\x02", "base64", nil},
		{"\xff\xfe\x01\xd8\x01\x01", "base64", nil},
	} {
		file.write(t, []byte(c.content))
		if got := file.read(t, api.FileReadArgs{}); got.Encoding != c.encoding || !slices.Equal(got.Notices, c.notices) {
			t.Errorf("%q reads as %+v", c.content, got)
		}
		if printed, notices := file.stream(t, api.FileReadArgs{}); printed != c.content || !slices.Equal(notices, c.notices) {
			t.Errorf("%q prints as %q, with %q", c.content, printed, notices)
		}
	}
}

func TestAStreamCutsNoCharacter(t *testing.T) {
	file := newGuestFile(t)
	text := "ab" + strings.Repeat("😀", wire.MaxRead/4+9)
	file.write(t, []byte(text))
	if printed, notices := file.stream(t, api.FileReadArgs{}); printed != text || notices != nil {
		t.Errorf("UTF-8 changed, or has the notices %q", notices)
	}
	wide := textfile.UTF16BE.Encode([]byte(text))
	file.write(t, wide)
	if printed, notices := file.stream(t, api.FileReadArgs{}); printed != text || !slices.Equal(notices, []string{utf16Notice}) {
		t.Errorf("UTF-16 changed, or has the notices %q", notices)
	}
	if printed, _ := file.stream(t, api.FileReadArgs{Encoding: "base64"}); printed != string(wide) {
		t.Error("the exact bytes changed")
	}
}

func TestAStreamHasTheExactBytesAndSaysWhereItEnded(t *testing.T) {
	file := newGuestFile(t)
	wide := textfile.UTF16LE.Encode([]byte(strings.Repeat("😀", wire.MaxRead/4+9)))
	file.write(t, wide)
	const offset = 3
	for _, limit := range []int{0, 1, wire.MaxRead + 1, len(wide)} {
		var got bytes.Buffer
		in := api.FileReadArgs{Path: file.path, Offset: offset, MaxBytes: limit}
		result, err := streamFile(t.Context(), file.guest, in, &got)
		want := api.FileReadResult{Path: file.path, Size: int64(len(wide)), Offset: offset}
		end := len(wide)
		if limit > 0 && offset+limit < end {
			end = offset + limit
			want.Truncated = true
			want.NextOffset = int64(end)
		}
		if err != nil || !bytes.Equal(got.Bytes(), wide[offset:end]) || !reflect.DeepEqual(result, want) {
			t.Errorf("a limit of %d gave %d bytes, %+v and %v", limit, got.Len(), result, err)
		}
	}
}

func TestFileCursors(t *testing.T) {
	for _, want := range []fileCursor{
		{path: "a.b/\xff\n"},
		{"f", 7, wire.LineStart{Line: 6, Offset: 1 << 40, Stamp: -5}},
	} {
		if got, err := parseFileCursor(want.String()); err != nil || got != want {
			t.Errorf("%+v came back as %+v, %v", want, got, err)
		}
	}
	for _, text := range []string{"x", "1.", "1.!", "x.Zg", "1.Zg.1", "1.Zg.1.-1.1", "1.Zg.1.1.1.1"} {
		if got, err := parseFileCursor(text); err == nil {
			t.Errorf("%q was taken for %+v", text, got)
		}
	}
}
