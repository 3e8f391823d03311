package files_test

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/guest/files"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

var (
	largePage = wire.Page{Items: 1000, Bytes: 1 << 20}
	encodings = []textfile.Encoding{textfile.Unmarked, textfile.UTF8, textfile.UTF16LE, textfile.UTF16BE}
)

func encoded(encoding textfile.Encoding, text string) string {
	return string(encoding.Encode([]byte(text)))
}

func search(t rapid.TB, user files.User, request wire.Search) wire.Found {
	t.Helper()
	if request.Page.Items == 0 {
		request.Page = largePage
	}
	found, err := user.Search(context.Background(), request)
	if err != nil || !wire.Fits(request.Page, found.Matches, found.More) || !found.Skips.Fits() {
		t.Fatalf("%+v: got %+v, %v", request, found, err)
	}
	return found
}

func nextPage(request wire.Search, found wire.Found) wire.Search {
	request.AfterPath, request.AfterLine, request.Resume = found.AfterPath, found.AfterLine, found.Resume
	return request
}

func TestSearchFindsWhatARegexpFindsInLinesOfAnyLength(t *testing.T) {
	user := userWith(t)
	// The lengths put a word, or a line's end, across the border of a piece.
	fillLength := rapid.OneOf(
		rapid.IntRange(0, 3),
		rapid.IntRange(32<<10-4, 32<<10+1),
		rapid.IntRange(64<<10-6, 64<<10+1),
	)
	fill := rapid.Map(fillLength,
		func(n int) string { return strings.Repeat("-", n) })
	word := rapid.SampledFrom([]string{"", "hit", "é😀", "\u0a00\u0100", "end"})
	rapid.Check(t, func(t *rapid.T) {
		patterns := []string{"hit", "^hit", "hit$", "^hit$", "^$", "é😀-", `hit.*end$`, "(?i)END"}
		pattern := rapid.SampledFrom(patterns).Draw(t, "pattern")
		var text string
		var want []int
		for number := range rapid.IntRange(1, 3).Draw(t, "lines") {
			line := word.Draw(t, "first") + fill.Draw(t, "fill") + word.Draw(t, "last")
			if regexp.MustCompile(pattern).MatchString(line) {
				want = append(want, number+1)
			}
			text += line + rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")
		}
		if rapid.Bool().Draw(t, "unended") && !strings.HasSuffix("\n"+strings.ReplaceAll(text, "\r", ""), "\n\n") {
			text = strings.TrimRight(text, "\r\n")
		}
		encoding := rapid.SampledFrom(encodings).Draw(t, "encoding")
		if err := os.WriteFile(user.Dir+"/f", []byte(encoded(encoding, text)), 0o600); err != nil {
			t.Fatal(err)
		}
		var got []int
		for _, match := range search(t, user, wire.Search{Pattern: pattern}).Matches {
			got = append(got, match.Line)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("matched the lines %v, want %v", got, want)
		}
	})
}

func TestSearchShowsTheMatchOfALongLine(t *testing.T) {
	for _, encoding := range encodings {
		longLine := strings.Repeat("é", 2<<20) + "needle" + strings.Repeat("€", 1<<20)
		user := userWith(t, "f", encoded(encoding, longLine+"\nneedle"))
		found := search(t, user, wire.Search{Path: "f", Pattern: "needle", Context: 1})
		if len(found.Matches) != 2 || found.Matches[1].Line != 2 {
			t.Fatalf("%q: got %+v", encoding, found)
		}
		want := "…" + strings.Repeat("é", 50) + "needle" + strings.Repeat("€", 98) + "…"
		if found.Matches[0].Text != want {
			t.Errorf("%q: got %q", encoding, found.Matches[0].Text)
		}
		if want := strings.Repeat("é", 200) + "…"; found.Matches[1].Before[0] != want {
			t.Errorf("%q: the line before is %q", encoding, found.Matches[1].Before)
		}
	}
}

func TestSearchNamesWhatItPassesOver(t *testing.T) {
	user := userWith(t, "text", "hit\xe9", "utf32", "\xff\xfe\x00\x00h\x00\x00\x00")
	for i := range 7 {
		must(t, os.WriteFile(fmt.Sprint(user.Dir, "/bin", i), []byte("\x00\nhit"), 0o600))
	}
	must(t, os.Symlink("text", user.Dir+"/link"))
	must(t, syscall.Mkfifo(user.Dir+"/pipe", 0o600))
	found := search(t, user, wire.Search{Pattern: "hit"})
	want := wire.Skips{
		{Reason: "binary", Count: 8, Paths: []string{"bin0", "bin1", "bin2", "bin3", "bin4"}},
		{Reason: "a link", Count: 1, Paths: []string{"link"}},
		{Reason: "a device, pipe or socket", Count: 1, Paths: []string{"pipe"}},
	}
	if len(found.Matches) != 1 || !reflect.DeepEqual(found.Skips, want) {
		t.Errorf("got %+v", found)
	}
	named := wire.Search{Path: "bin0", Pattern: "hit"}
	if found := search(t, user, named); len(found.Matches) != 1 || found.Matches[0].Line != 2 {
		t.Errorf("a binary file that is named: got %+v", found)
	}
}

func TestAGlobMayBeginWithThePath(t *testing.T) {
	user := userWith(t, "s[1]/a.c", "q", "s[1]/d/b.c", "q", "s[1]/d/c.h", "q", "src/a.c", "q", "src/src/b.c", "q")
	user.Home = user.Dir
	top := user.Dir + "/s[1]"
	for _, c := range []struct{ path, glob, exclude, want string }{
		{top, top + "/**/*.c", "", "a.c d/b.c"},
		{top + "/", top + "/*.c", "", "a.c"},
		{"s[1]", top + "/d/*.{c,h}", "", "d/b.c d/c.h"},
		{"s[1]", "s[1]/d/*.c", "", "d/b.c"},
		{"./s[1]/", "./s[1]/*.c", "", "a.c"},
		{"~/s[1]", "~/s[1]/*.c", "", "a.c"},
		{top, "**/*.c", top + "/d/", "a.c"},
		{"src", "src/*.c", "", "a.c src/b.c"},
		{top, "/elsewhere/*.c", "", ""},
		{top, "*.go", "", ""},
	} {
		filter := pathfilter.Filter{Exclude: strings.Fields(c.exclude)}
		var listed, searched []string
		listing, err := user.List(t.Context(),
			wire.ListFiles{Path: c.path, Glob: c.glob, Filter: filter, Page: largePage})
		must(t, err)
		for _, entry := range listing.Entries {
			listed = append(listed, entry.Path)
		}
		found := search(t, user, wire.Search{Path: c.path, Pattern: "q", Glob: c.glob, Filter: filter})
		for _, match := range found.Matches {
			searched = append(searched, match.Path)
		}
		if strings.Join(listed, " ") != c.want || strings.Join(searched, " ") != c.want ||
			found.NoneSelected != (c.want == "") {
			t.Errorf("%+v: listed %q, searched %q, none selected: %v", c, listed, searched, found.NoneSelected)
		}
	}
}

// numbered returns a text of count lines that end in their numbers.
func numbered(count int) string {
	var text strings.Builder
	for line := 1; line <= count; line++ {
		fmt.Fprintf(&text, "line é %d\r\n", line)
	}
	return text.String()
}

func TestSearchPagesOfALargeFileAddUp(t *testing.T) {
	for _, encoding := range encodings {
		user := userWith(t, "a", encoded(encoding, numbered(6000)), "b", "\x00", "c", encoded(encoding, numbered(6000)))
		request := wire.Search{Pattern: "00[01]$", Context: 2}
		whole := search(t, user, request)
		var got wire.Found
		request.Page = wire.Page{Items: 3, Bytes: 9999}
		for more := true; more; {
			found := search(t, user, request)
			got.Matches, got.Skips = append(got.Matches, found.Matches...), append(got.Skips, found.Skips...)
			request, more = nextPage(request, found), found.More
		}
		if len(whole.Matches) != 22 || !reflect.DeepEqual(got.Matches, whole.Matches) ||
			!reflect.DeepEqual(got.Skips, whole.Skips) {
			t.Errorf("%q: got %+v, want %+v", encoding, got, whole)
		}
	}
}

func TestASearchResumesOnlyInAnUnchangedFile(t *testing.T) {
	text := numbered(9000)
	user := userWith(t, "f", text)
	request := wire.Search{Path: "f", Pattern: "000$", Page: wire.Page{Items: 1, Bytes: 9999}}
	request = nextPage(request, search(t, user, request))
	info, err := os.Stat(user.Dir + "/f")
	must(t, err)

	// This joins two earlier lines unseen, so only a search that starts over counts differently.
	must(t, os.WriteFile(user.Dir+"/f", []byte(strings.Replace(text, "\n", " ", 1)), 0o600))
	must(t, os.Chtimes(user.Dir+"/f", info.ModTime(), info.ModTime()))
	if match := search(t, user, request).Matches[0]; match.Line != 2000 {
		t.Errorf("the page started over: got %+v", match)
	}

	must(t, os.WriteFile(user.Dir+"/f", []byte("added\n"+text), 0o600))
	if match := search(t, user, request).Matches[0]; match.Line != 2001 || match.Text != "line é 2000" {
		t.Errorf("after an edit: got %+v", match)
	}
}

func TestAListingKeepsTheNamesOfAnUnchangedFolder(t *testing.T) {
	user := userWith(t)
	touch := func(name string) { must(t, os.WriteFile(user.Dir+"/"+name, nil, 0o600)) }
	for i := range 600 {
		touch(fmt.Sprintf("%03d", i))
	}
	first := func(after string) string {
		listing, err := user.List(t.Context(), wire.ListFiles{After: after, Page: wire.Page{Items: 1, Bytes: 9999}})
		must(t, err)
		return listing.Entries[0].Path
	}
	info, err := os.Stat(user.Dir)
	must(t, err)
	first("")

	touch("000a")
	touch("!")
	must(t, os.Remove(user.Dir+"/001"))
	must(t, os.Chtimes(user.Dir, info.ModTime(), info.ModTime()))
	if got := first("000"); got != "002" {
		t.Errorf("a later page read the folder again, or shows a deleted file: got %s", got)
	}
	if got := first(""); got != "!" {
		t.Errorf("a first page is stale: got %s", got)
	}

	touch("0000")
	must(t, os.Chtimes(user.Dir, info.ModTime(), info.ModTime().Add(time.Second)))
	if got := first("000"); got != "0000" {
		t.Errorf("a later page misses a change: got %s", got)
	}
}

func TestSearchNamesAFileWhoseEncodingCouldHideAMatch(t *testing.T) {
	user := userWith(t, "latin", "caf\xe9\nth\xe9\n", "utf8", "thé\n", "wide", encoded(textfile.UTF16LE, "thé\n"))
	want := wire.Skips{{Reason: "lines that are not UTF-8", Count: 1, Paths: []string{"latin"}}}
	for _, path := range []string{".", "latin"} {
		if found := search(t, user, wire.Search{Path: path, Pattern: "café"}); !reflect.DeepEqual(found.Skips, want) {
			t.Errorf("%s: got %+v", path, found)
		}
	}
	if found := search(t, user, wire.Search{Pattern: "tea"}); len(found.Skips) > 0 {
		t.Errorf("a pattern in ASCII: got %+v", found)
	}
}
