package files_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/guest/files"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// userWith returns a user whose working directory holds the given names and contents.
func userWith(t *testing.T, pairs ...string) files.User {
	user := files.User{Dir: t.TempDir()}
	for pair := range slices.Chunk(pairs, 2) {
		if _, err := user.Write(wire.WriteFile{Path: pair[0]}, strings.NewReader(pair[1])); err != nil {
			t.Fatal(err)
		}
	}
	return user
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func content(user files.User, name string) string {
	data, _ := os.ReadFile(filepath.Join(user.Dir, name))
	return string(data)
}

func TestRead(t *testing.T) {
	long := strings.Repeat("x", 100_000) + "\n"
	user := userWith(t, "f", "one\n"+long+"three")
	for _, c := range []struct {
		request wire.ReadFile
		want    string
		more    bool
	}{
		{wire.ReadFile{Limit: 3}, "one", true},
		{wire.ReadFile{SkipLines: 2, Limit: 5}, "three", false},
		{wire.ReadFile{SkipLines: 9, Limit: 5}, "", false},
		{wire.ReadFile{Offset: -2, Limit: 5}, "ee", false},
		{wire.ReadFile{Offset: 1 << 30, Limit: 5}, "", false},
	} {
		c.request.Path = "f"
		got, err := user.Read(t.Context(), c.request)
		if err != nil || string(got.Data) != c.want || got.More != c.more {
			t.Errorf("%+v: got %q, more %v, %v", c.request, got.Data, got.More, err)
		}
	}
	if err := syscall.Mkfifo(user.Dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]api.Code{
		"pipe": api.CodeInvalidArgument,
		".":    api.CodeInvalidArgument,
		"f/x":  api.CodeInvalidArgument,
		"g":    api.CodeNotFound,
	} {
		if _, err := user.Read(t.Context(), wire.ReadFile{Path: path}); !errdefs.Is(err, want) {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}

func TestWriteIsAllOrNothing(t *testing.T) {
	user := userWith(t, "f", "old")
	broken := io.MultiReader(strings.NewReader("new"), iotest.ErrReader(errors.New("cut")))
	_, err := user.Write(wire.WriteFile{Path: "f"}, broken)
	if left, _ := os.ReadDir(user.Dir); err == nil || content(user, "f") != "old" || len(left) != 1 {
		t.Errorf("got %v, %q and %v", err, content(user, "f"), left)
	}
}

func TestWriteKeepsModesAndLinks(t *testing.T) {
	user := userWith(t)
	if err := os.Symlink("bin/run", user.Dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for _, request := range []wire.WriteFile{{Mode: new(fs.FileMode(0o750))}, {}, {Append: true}} {
		request.Path = "link"
		if info, err := user.Write(request, strings.NewReader("x")); err != nil || info.Mode != 0o750 {
			t.Fatalf("%+v: got %v, %v", request, info.Mode, err)
		}
	}
	if got := content(user, "bin/run"); got != "xx" {
		t.Errorf("got %q", got)
	}
}

func TestEdit(t *testing.T) {
	for _, c := range []struct {
		text, old, replacement string
		all                    bool
		want                   string
	}{
		{"a\nb\n", "b", "c", false, "a\nc\n"},
		{"a\r\nb\r\n", "a\nb", "a\nx\nb", false, "a\r\nx\r\nb\r\n"},
		{"a\r\nb\r\n", "\nb", "\nc\nd", false, "a\r\nc\r\nd\r\n"},
		{"a\nb\n", "a\r\nb", "c\r\nd", false, "c\nd\n"},
		{"a\r\nb\r\nc\nd\r\n", "c\nd", "e\nf", false, "a\r\nb\r\ne\nf\r\n"},
		{"a\r\nb\r\n", "\r\n", "\n", true, "a\nb\n"},
		{"\ufeffa\xff", "a", "", false, "\ufeff\xff"},
		{"a\r\nb\r\na\nb\n", "a\nb", "x\ny\nz", true, "x\r\ny\r\nz\r\nx\ny\nz\n"},
		{"a\r\nb\r\na\nb\n", "a\nb", "x", false, "invalid_argument"},
		{"a\r\nb\nc", "a\nb\nc", "x\ny\nz", false, "x\r\ny\nz"},
		{"a\nb\nc\r\nd", "d", "d\ne", false, "a\nb\nc\r\nd\r\ne"},
		{"a\nb\r\n", "\n", "\r\n", true, "a\r\nb\r\n"},
		{"\xe9 \u00fc=1", "\u00fc=1", "\u00fc=2", false, "\xe9 \u00fc=2"},
		{"a a", "a", "b", true, "b b"},
		{"a a", "a", "b", false, "invalid_argument"},
		{"aaa", "aa", "b", false, "invalid_argument"},
		{"a", "b", "c", false, "not_found"},
		{strings.Repeat("a", 1<<16), "a", strings.Repeat("b", 1<<16), true, "limit_exceeded"},
	} {
		user := userWith(t, "f", c.text)
		_, err := user.Edit(wire.EditFile{Path: "f", Old: c.old, New: c.replacement, All: c.all})
		got := content(user, "f")
		if err != nil && got == c.text {
			got = string(errdefs.From(err).Code)
		}
		if got != c.want {
			t.Errorf("%q in %.20q: got %.20q, want %q", c.old, c.text, got, c.want)
		}
	}
}

func TestEditsAtOnceAllHold(t *testing.T) {
	user := userWith(t, "f", "abcdefgh")
	var edits sync.WaitGroup
	for letter := range strings.SplitSeq("abcdefgh", "") {
		edits.Go(func() { _, _ = user.Edit(wire.EditFile{Path: "f", Old: letter, New: strings.ToUpper(letter)}) })
	}
	edits.Wait()
	if got := content(user, "f"); got != "ABCDEFGH" {
		t.Errorf("got %q", got)
	}
}

func TestPagesAddUp(t *testing.T) {
	user := userWith(t,
		"a/x.c", "hit\n",
		"a/b/y.c", "no\nhit\r\nhit",
		"a.c", "hit",
		"a-b/z.h", "hit",
		"bin", "hit\x00",
		".git/x", "hit",
	)
	lists := []struct {
		request wire.ListFiles
		want    string
	}{
		{wire.ListFiles{}, ".git a a-b a.c bin"},
		{wire.ListFiles{Glob: "*.c"}, "a.c"},
		{wire.ListFiles{Glob: "*/*.{c,h}"}, "a/x.c a-b/z.h"},
		{wire.ListFiles{Glob: "**/*.c"}, "a/b/y.c a/x.c a.c"},
		{
			wire.ListFiles{Recursive: true, Filter: pathfilter.Filter{Exclude: []string{".git", "a-b"}}},
			"a a/b a/b/y.c a/x.c a.c bin",
		},
	}
	rapid.Check(t, func(r *rapid.T) {
		page := wire.Page{Items: rapid.IntRange(1, 7).Draw(r, "items"), Bytes: rapid.IntRange(1, 500).Draw(r, "bytes")}
		c := rapid.SampledFrom(lists).Draw(r, "list")
		var got []string
		for more := true; more; {
			c.request.Page = page
			listing, err := user.List(t.Context(), c.request)
			if more = listing.More; err != nil || !wire.Fits(page, listing.Entries, more) {
				r.Fatal(listing, err)
			}
			for _, entry := range listing.Entries {
				got, c.request.After = append(got, entry.Path), entry.Path
			}
		}
		if strings.Join(got, " ") != c.want {
			r.Fatalf("listed %v, want %s", got, c.want)
		}

		got = nil
		for search, more := (wire.Search{Pattern: "^hit$", Context: 1, Page: page}), true; more; {
			found, err := user.Search(t.Context(), search)
			if more = found.More; err != nil || !wire.Fits(page, found.Matches, more) {
				r.Fatal(found, err)
			}
			for _, m := range found.Matches {
				got = append(got, fmt.Sprint(m.Path, m.Line, m.Before, m.After))
				search.AfterPath = m.Path
				search.AfterLine = m.Line
			}
		}
		want := []string{
			"a/b/y.c2 [no] [hit]", "a/b/y.c3 [hit] []", "a/x.c1 [] []", "a-b/z.h1 [] []", "a.c1 [] []",
		}
		if !slices.Equal(got, want) {
			r.Fatalf("found %q, want %q", got, want)
		}
	})
}

func TestDelete(t *testing.T) {
	user := userWith(t, "d/e/f", "123", "kept/g", "4")
	if err := os.Symlink("../kept", user.Dir+"/d/link"); err != nil {
		t.Fatal(err)
	}
	if _, err := user.Delete(t.Context(), wire.DeleteFile{Path: "d"}); !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Errorf("a full folder: got %v", err)
	}
	for _, dry := range []bool{true, false} {
		got, err := user.Delete(t.Context(), wire.DeleteFile{Path: "d", Recursive: true, DryRun: dry})
		survived := content(user, "d/e/f") != ""
		if err != nil || got.Files != 2 || got.Folders != 2 || survived != dry || content(user, "kept/g") != "4" {
			t.Errorf("dry run %v: got %+v, %v", dry, got, err)
		}
	}
}
