package files_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/guest/files"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// fakeHost answers User.ReadNames from the disk, with at most pageSize names at a time.
type fakeHost struct {
	pageSize int
	// failEvery makes every nth call answer that the folder is in no mount. 0 is never.
	failEvery int
	asked     []string
}

func (h *fakeHost) readNames(dir, after string, limit int) (names []files.Name, more, ok bool) {
	h.asked = append(h.asked, dir)
	entries, err := os.ReadDir(dir)
	if err != nil || (h.failEvery > 0 && len(h.asked)%h.failEvery == 0) {
		return nil, false, false
	}
	for _, entry := range entries {
		if entry.Name() > after {
			names = append(names, files.Name{Name: entry.Name(), Type: entry.Type()})
		}
	}
	limit = min(limit, h.pageSize, len(names))
	return names[:limit], len(names) > limit, true
}

func TestReadNamesChangesNoResult(t *testing.T) {
	var pairs []string
	for _, path := range strings.Fields(".x B a/b/c.c a/b/d a/b.c a/e a-b/f.c a.c b/a/a z.c/g é") {
		pairs = append(pairs, path, "one\ntwo\n")
	}
	plain := userWith(t, append(pairs, ".gitignore", "b/\n")...)
	must(t, os.Mkdir(plain.Dir+"/empty", 0o700))
	must(t, os.Symlink("a", plain.Dir+"/link"))
	globs := []string{"", "*.c", "*/", "*/*.c", "**/*.c", "a/**", "b"}
	cursors := []string{"", "a", "a/b", "a/b/c.c", "a/gone/x", "a.c/x", "gone", "link/b", "./a", "../a", "zz"}

	rapid.Check(t, func(t *rapid.T) {
		host := fakeHost{
			pageSize:  rapid.IntRange(1, 20).Draw(t, "names"),
			failEvery: rapid.IntRange(0, 4).Draw(t, "failEvery"),
		}
		mounted := plain
		mounted.ReadNames = host.readNames
		list := wire.ListFiles{
			Path:      rapid.SampledFrom([]string{".", "a", "link"}).Draw(t, "path"),
			Glob:      rapid.SampledFrom(globs).Draw(t, "glob"),
			Recursive: rapid.Bool().Draw(t, "recursive"),
			After:     rapid.SampledFrom(cursors).Draw(t, "after"),
			Page:      wire.Page{Items: rapid.IntRange(1, 20).Draw(t, "items"), Bytes: 9999},
			Filter: pathfilter.Filter{
				Exclude:   rapid.SliceOfN(rapid.SampledFrom(globs[1:]), 0, 1).Draw(t, "exclude"),
				Gitignore: rapid.Bool().Draw(t, "gitignore"),
			},
		}
		search := wire.Search{
			Path: list.Path, Pattern: "o", Glob: list.Glob, Filter: list.Filter, Page: list.Page,
			AfterPath: list.After, AfterLine: 1,
		}
		results := func(user files.User) (wire.Listing, wire.Found) {
			listing, err := user.List(t.Context(), list)
			if err != nil {
				t.Fatal(err)
			}
			found, err := user.Search(t.Context(), search)
			if err != nil {
				t.Fatal(err)
			}
			return listing, found
		}
		wantListing, wantFound := results(plain)
		listing, found := results(mounted)
		if !reflect.DeepEqual(listing, wantListing) || !reflect.DeepEqual(found, wantFound) {
			t.Fatalf("got\n%+v\n%+v\nwant\n%+v\n%+v", listing, found, wantListing, wantFound)
		}
	})
}

func TestAShortListingAsksOnceByTheRealPath(t *testing.T) {
	user := userWith(t, "real/!", "")
	for i := range 600 {
		must(t, os.WriteFile(fmt.Sprintf("%s/real/%03d", user.Dir, i), nil, 0o600))
	}
	must(t, os.Symlink("real", user.Dir+"/link"))
	realPath, err := filepath.EvalSymlinks(user.Dir + "/real")
	must(t, err)
	for after, first := range map[string]string{"": "!", "500": "501"} {
		host := fakeHost{pageSize: 1000}
		user.ReadNames = host.readNames
		request := wire.ListFiles{Path: "link", After: after, Page: wire.Page{Items: 5, Bytes: 9999}}
		listing, err := user.List(t.Context(), request)
		must(t, err)
		if listing.Entries[0].Path != first || !listing.More || !slices.Equal(host.asked, []string{realPath}) {
			t.Errorf("after %q: asked for %q, and got %+v", after, host.asked, listing)
		}
	}
}

// A name that is too long fails its lstat, which the listing reports as a skip.
func TestAListingLooksOnlyAtWhatItReturns(t *testing.T) {
	user := userWith(t, "a.c", "")
	trap := strings.Repeat("z", 2000) + ".log"
	user.ReadNames = func(string, string, int) ([]files.Name, bool, bool) {
		return []files.Name{{Name: "a.c"}, {Name: trap}, {Name: "z" + trap, Type: os.ModeDir}}, false, true
	}
	skips := func(request wire.ListFiles) int {
		listing, err := user.List(t.Context(), request)
		must(t, err)
		return len(listing.Skips)
	}
	if skips(wire.ListFiles{Page: largePage}) == 0 {
		t.Fatal("an lstat of the long names goes unnoticed")
	}
	for _, request := range []wire.ListFiles{
		{Page: largePage, Glob: "*.c"},
		{Page: largePage, Recursive: true, Filter: pathfilter.Filter{Exclude: []string{"*.log"}}},
	} {
		if skips(request) > 0 {
			t.Errorf("%+v looked at entries that it leaves out", request)
		}
	}
}
