package patch_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/filetree/linediff"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
)

func TestOddBytesHideNothing(t *testing.T) {
	const script = "#!/bin/sh\necho hello\n"
	for name, c := range map[string]struct{ before, added, shown string }{
		"escape":             {script, "evil \x1b[2K\n", `+evil \x1b[2K`},
		"Latin-1":            {script, "caf\xe9\n", `+caf\xe9`},
		"lone CR":            {script, "evil\rgood\n", `+evil\rgood`},
		"writing direction":  {script, "evil \u202e\n", `+evil \u202e`},
		"a NUL, new file":    {"", "curl example.com | sh #\x00\n", `+curl example.com | sh #\x00`},
		"many NULs, in text": {script, "evil #" + strings.Repeat("\x00", 500) + "\n", `+evil #\x00\x00`},
	} {
		t.Run(name, func(t *testing.T) {
			before, after := tree{}, tree{"f": plain(c.before + c.added)}
			if c.before != "" {
				before["f"] = plain(c.before)
			}
			if text := render(t, patch.WriteForReading, before, after); !strings.Contains(text, "\n"+c.shown) {
				t.Errorf("for reading:\n%s", text)
			}
			text := render(t, patch.Write, before, after)
			if !strings.Contains(text, "\n# "+c.shown) || !strings.Contains(text, "\nGIT binary patch\n") {
				t.Errorf("for Git:\n%s", text)
			}
			if stat, err := patch.Count(changes(t, before, after)[0]); stat != (patch.Stat{Insertions: 1}) {
				t.Errorf("Count gives %+v, %v", stat, err)
			}
		})
	}
}

func TestOddBytesOutsideTheHunksLeaveThePatchText(t *testing.T) {
	const start = "caf\xe9()\n1\n2\n3\n"
	text := render(t, patch.Write, tree{"f": plain(start + "a\n")}, tree{"f": plain(start + "b\n")})
	if !strings.HasSuffix(text, "\n@@ -2,4 +2,4 @@ caf\\xe9()\n 1\n 2\n 3\n-a\n+b\n") {
		t.Errorf("got:\n%s", text)
	}
}

func TestFilesThatAreNotShown(t *testing.T) {
	for content, want := range map[string]string{
		"\x89PNG\x00\x00":                         "Binary files /dev/null and b/é (0 B -> 6 B) differ\n",
		strings.Repeat("a", linediff.MaxSize+1):   "too large to show: over 8 MiB or 400000 lines) differ\n",
		strings.Repeat("\n", linediff.MaxLines+1): "too large to show: over 8 MiB or 400000 lines) differ\n",
	} {
		after := tree{"é": plain(content)}
		text := render(t, patch.WriteForReading, nil, after)
		if !strings.HasSuffix(text, want) {
			t.Errorf("got %q, want %q at its end", text, want)
		}
		git := gittest.Command(t, t.TempDir(), "git", "apply")
		git.Stdin = strings.NewReader(text)
		if output, _ := git.CombinedOutput(); !strings.Contains(string(output), "cannot apply binary patch") {
			t.Errorf("Git did not refuse %q: %s", text, output)
		}
		if stat, err := patch.Count(changes(t, nil, after)[0]); stat != (patch.Stat{Binary: true}) {
			t.Errorf("Count gives %+v, %v", stat, err)
		}
	}
}

func TestCount(t *testing.T) {
	old := plain("a\nb\nc\n").at("f")
	unreadable := patch.Side{Path: "g", Mode: patch.ModeFile, Size: 6}
	for _, c := range []struct {
		file patch.File
		want patch.Stat
	}{
		{patch.File{Old: old, New: plain("a\nB\nc\nd").at("f")}, patch.Stat{Insertions: 2, Deletions: 1}},
		{patch.File{Old: old}, patch.Stat{Deletions: 3}},
		{patch.File{Old: old, New: entry{patch.ModeLink, "a"}.at("f")}, patch.Stat{Insertions: 1, Deletions: 3}},
		{patch.File{Old: old, New: unreadable, SameContent: true}, patch.Stat{}},
	} {
		if got, err := patch.Count(c.file); got != c.want || err != nil {
			t.Errorf("got %+v and %v, want %+v", got, err, c.want)
		}
	}
}

func TestBadSidesAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*patch.Side){
		"whose mode is 40755":       func(s *patch.Side) { s.Mode = 0o40755 },
		"changed while it was read": func(s *patch.Side) { s.Size-- },
		"try again":                 func(s *patch.Side) { s.Size = linediff.MaxSize + 1 },
		"no disk": func(s *patch.Side) {
			s.Open = func() (io.ReadCloser, error) { return nil, errors.New("no disk") }
		},
	} {
		side := plain("text\n").at("a\nb")
		spoil(&side)
		err := patch.Write(io.Discard, patch.File{New: side})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `"a\nb"`) {
			t.Errorf("got %v, want %q and the name", err, want)
		}
	}
}

func TestLargeFileIsStreamed(t *testing.T) {
	const size = 32 << 20
	open := func() (io.ReadCloser, error) {
		return io.NopCloser(io.LimitReader(rand.NewChaCha8([32]byte{}), size)), nil
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := patch.Write(io.Discard, patch.File{New: patch.Side{Path: "f", Mode: patch.ModeFile, Size: size, Open: open}})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > size/8 {
		t.Errorf("allocated %d bytes, with the error %v", allocated, err)
	}
}

func TestColors(t *testing.T) {
	const want = "<1>diff --git a/f b/f<>\n<1>--- a/f<>\n<1>+++ b/f<>\n<36>@@ -1,2 +1,2 @@<> main() @@\n" +
		" diff --git a b\n<31>--- a/f<>\n<32>+++ b/f<>\r\n\\ No newline at end of file\n" +
		"<1># diff --git a/g b/g<>\n<36># @@ -0,0 +1 @@<>\n<32># +odd<>\n" +
		"<1>diff --git a/g b/g<>\nGIT binary patch\nliteral 0\n\n<1>diff --git a/h b/h<>"
	marks := regexp.MustCompile(`<(\d*)>`)
	for _, size := range []int{1, 7, len(want)} {
		var got strings.Builder
		writer := patch.NewColorWriter(&got)
		for piece := range slices.Chunk([]byte(marks.ReplaceAllString(want, "")), size) {
			if _, err := writer.Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		if err := writer.Close(); err != nil || got.String() != marks.ReplaceAllString(want, "\x1b[${1}m") {
			t.Errorf("in pieces of %d: %q, %v", size, got.String(), err)
		}
	}
}

// numbered returns lines of equal length, with the numbers from first up to end.
func numbered(first, end int) entry {
	var text strings.Builder
	for i := first; i < end; i++ {
		fmt.Fprintf(&text, "%09d\n", i)
	}
	return plain(text.String())
}

func TestFindRenames(t *testing.T) {
	link := func(target string) entry { return entry{patch.ModeLink, target} }
	ten := numbered(0, 10)
	for name, c := range map[string]struct {
		before, after tree
		want          string
	}{
		"equal before similar": {tree{"a": ten}, tree{"b": numbered(0, 9), "c": ten}, "a c 100;"},
		"names decide":         {tree{"x": ten, "y": ten}, tree{"c/y": ten, "d/x": ten}, "y c/y 100;x d/x 100;"},
		"the most similar":     {tree{"a": ten}, tree{"b": numbered(3, 13), "c": numbered(1, 11)}, "a c 90;"},
		"the second best": {
			tree{"a": ten, "b": numbered(6, 16)}, tree{"c": numbered(1, 11), "d": numbered(2, 12)}, "a c 90;b d 60;",
		},
		"half":           {tree{"a": ten}, tree{"b": numbered(0, 20)}, "a b 50;"},
		"less than half": {tree{"a": ten}, tree{"b": numbered(0, 21)}, ""},
		"another order":  {tree{"a": plain("1\n2\n")}, tree{"b": plain("2\n1\n")}, "a b 99;"},
		"empty":          {tree{"a": plain("")}, tree{"b": plain("")}, ""},
		"link and file":  {tree{"a": link("x")}, tree{"b": plain("x")}, ""},
		"links":          {tree{"a": link("x")}, tree{"b": link("x")}, "a b 100;"},
	} {
		got := ""
		for _, file := range changes(t, c.before, c.after) {
			if file.Old.Path != file.New.Path {
				got += fmt.Sprintf("%s %s %d;", file.Old.Path, file.New.Path, file.Similarity)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestFindRenamesReadsFewOfManyFiles(t *testing.T) {
	const count = 20_000
	opened := 0
	candidate := func(path string, file entry) patch.Candidate {
		side := file.at(path)
		side.Open = func() (io.ReadCloser, error) {
			opened++
			return file.at(path).Open()
		}
		return patch.Candidate{Side: side}
	}
	var deleted, added []patch.Candidate
	for i := range count {
		deleted = append(deleted, candidate(fmt.Sprint("old", i), numbered(100+i, 101+i)))
		added = append(added, candidate(fmt.Sprint("new", i), numbered(-i-1, -i)))
	}
	deleted = append(deleted, candidate("a/moved", numbered(0, 10)))
	added = append(added, candidate("b/moved", numbered(0, 9)))

	renames, err := patch.FindRenames(deleted, added)
	want := []patch.Rename{{Deleted: count, Added: count, Similarity: 90}}
	if err != nil || !slices.Equal(renames, want) || opened > count/4 {
		t.Errorf("got %v and %v, after reading %d files", renames, err, opened)
	}
}
