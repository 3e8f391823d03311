package job

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

func TestALineIsFoundHoweverItIsCutAndPaged(outer *testing.T) {
	pattern := regexp.MustCompile(`^ab$`)
	rapid.Check(outer, func(t *rapid.T) {
		dir := jobdir.Dir(outer.TempDir())
		spool := dir.Append()
		defer spool.Close()
		written := map[jobdir.Stream]string{}
		watch := WatchLines(dir, pattern, 0)
		for range rapid.IntRange(0, 12).Draw(t, "writes") {
			stream := rapid.SampledFrom([]jobdir.Stream{jobdir.Stdout, jobdir.Stderr}).Draw(t, "stream")
			piece := rapid.StringMatching(`(a|b|\n|\r\n){1,3}`).Draw(t, "piece")
			spool.Add(stream, []byte(piece))
			written[stream] += piece
			if !watch.Look(false) && rapid.Bool().Draw(t, "call again") {
				watch = WatchLines(dir, pattern, spool.End())
			}
		}
		all := strings.ReplaceAll(written[jobdir.Stdout]+"\n"+written[jobdir.Stderr], "\r", "")
		if want := slices.Contains(strings.Split(all, "\n"), "ab"); watch.Look(true) != want {
			t.Fatalf("%q: matched is %t", written, watch.Matched)
		}
	})
}

func TestAPromptMatchesOnce(t *testing.T) {
	dir := jobdir.Dir(t.TempDir())
	spool := dir.Append()
	defer spool.Close()
	pattern := regexp.MustCompile(`Password:`)
	spool.Add(jobdir.Stderr, []byte(strings.Repeat("x", 2*watchStep)+"Password: "))
	if !WatchLines(dir, pattern, 0).Look(false) {
		t.Error("a line without an end is not found")
	}
	next := WatchLines(dir, pattern, spool.End())
	spool.Add(jobdir.Stderr, []byte("\nwrong\n"))
	if next.Look(false) {
		t.Error("the same prompt matches again")
	}
	spool.Add(jobdir.Stderr, []byte("Password: "))
	if !next.Look(false) {
		t.Error("the next prompt is not found")
	}
}
