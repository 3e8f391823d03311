package hideglob_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/filetree/hideglob"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
)

var (
	anyName  = rapid.SampledFrom([]string{"a", "A", "b", "c.key", "[x]", "!n"})
	anyNames = rapid.SliceOfN(anyName, 1, 3)
	anyGlob  = rapid.Custom(func(t *rapid.T) string {
		segment := rapid.SampledFrom([]string{
			"a", "B", "*", "**", "*.key", "?", "{a,b}", "{a/b,c.key}", "{b,{a/a,b/b}}", `\[x]`,
		})
		return rapid.SampledFrom([]string{"", "", "/", "./", "!", "!/"}).Draw(t, "start") +
			strings.Join(rapid.SliceOfN(segment, 1, 3).Draw(t, "segments"), "/") +
			rapid.SampledFrom([]string{"", "", "/"}).Draw(t, "end")
	})
	anyGlobs = rapid.SliceOfN(anyGlob, 1, 3)
)

func hides(t *rapid.T, globs, names []string) bool {
	test, err := fileserver.Hides(globs)
	if err != nil {
		t.Fatalf("%q: %v", globs, err)
	}
	return test(path.Join(names...))
}

func TestAParentFolderHidesTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		globs, way, file := anyGlobs.Draw(t, "globs"), anyNames.Draw(t, "way"), anyNames.Draw(t, "file")
		moved := hideglob.FromParent(globs, way)
		if got, want := hides(t, moved, slices.Concat(way, file)), hides(t, globs, file); got != want {
			t.Fatalf("%q hides it: %v", moved, got)
		}
		if hides(t, moved, way) || hides(t, moved, append([]string{"beside"}, file...)) {
			t.Fatalf("%q hides more than what is in the folder", moved)
		}
	})
}

func TestAChildFolderHidesTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		globs, way, file := anyGlobs.Draw(t, "globs"), anyNames.Draw(t, "way"), anyNames.Draw(t, "file")
		if hides(t, globs, way) {
			return // the gate asks about such a mount
		}
		moved := hideglob.FromChild(globs, way)
		if got, want := hides(t, moved, file), hides(t, globs, slices.Concat(way, file)); got != want {
			t.Fatalf("%q hides it: %v", moved, got)
		}
	})
}

func TestNoOtherGlobsShowWhatIsHidden(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lists, file := rapid.SliceOfN(anyGlobs, 1, 3).Draw(t, "people's"), anyNames.Draw(t, "file")
		joined := hideglob.Join(anyGlobs.Draw(t, "the agent's"), hideglob.Merge(lists))
		for _, globs := range lists {
			if hides(t, globs, file) && !hides(t, joined, file) {
				t.Fatalf("%q shows it", joined)
			}
		}
	})
}
