package merge_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/filetree/linediff"
	"github.com/mirage/mirage/pkg/internal/filetree/linediff/edittest"
	"github.com/mirage/mirage/pkg/internal/filetree/merge"
)

// TestMain makes property tests repeatable and quick. The flags still choose otherwise.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func TestCleanMergesKeepEveryByte(t *testing.T) {
	for _, c := range []struct{ name, base, ours, theirs, want string }{
		{"other lines", "a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"},
		{"the same edit", "a\nb\nc\n", "A\nb\nc\n", "A\nb\nC\n", "A\nb\nC\n"},
		{"both add the same", "", "a\n", "a\n", "a\n"},
		{"one empties it", "a\n", "a\n", "", ""},
		{"CRLF", "a\r\nb\r\nc\r\n", "A\r\nb\r\nc\r\n", "a\r\nb\r\nc\n", "A\r\nb\r\nc\n"},
		{"no final newline", "a\nb\nc", "A\nb\nc", "a\nb\nc\nd", "A\nb\nc\nd"},
		{"BOM and Latin-1", "a\nb\nc\n", "\ufeffa\nb\nc\n", "a\nb\n\xe9\n", "\ufeffa\nb\n\xe9\n"},
	} {
		merged, conflicts := merge.Text([]byte(c.base), []byte(c.ours), []byte(c.theirs))
		if string(merged) != c.want || merged == nil || conflicts != nil {
			t.Errorf("%s: got %q and %v, want %q", c.name, merged, conflicts, c.want)
		}
	}
}

func TestConflicts(t *testing.T) {
	lines := func(start, end int) linediff.Range { return linediff.Range{Start: start, End: end} }
	for _, c := range []struct {
		name, base, ours, theirs, favoured string
		inOurs, inTheirs                   linediff.Range
	}{
		{"one line", "a\nb\nc\n", "0\na\nb\nX\n", "a\nb\nY\n", "0\na\nb\nY\n", lines(3, 4), lines(2, 3)},
		{"neighbours", "a\nb\n", "A\nb\n", "a\nB\n", "a\nB\n", lines(0, 2), lines(0, 2)},
		{"removed and changed", "a\nb\nc\n", "a\nc\n", "a\nB\nc\n", "a\nB\nc\n", lines(1, 1), lines(1, 2)},
		{"both add", "", "a\nX\nc\n", "a\nY\nc\n", "a\nY\nc\n", lines(1, 2), lines(1, 2)},
		{"final newline", "a\n", "a", "a\nb\n", "a\nb\n", lines(0, 1), lines(0, 2)},
	} {
		base, ours, theirs := []byte(c.base), []byte(c.ours), []byte(c.theirs)
		merged, conflicts := merge.Text(base, ours, theirs)
		if merged != nil || !slices.Equal(conflicts, []merge.Conflict{{Ours: c.inOurs, Theirs: c.inTheirs}}) {
			t.Errorf("%s: got %q and %v", c.name, merged, conflicts)
		}
		if favoured := merge.Favouring(base, ours, theirs); string(favoured) != c.favoured {
			t.Errorf("%s: Favouring gives %q, want %q", c.name, favoured, c.favoured)
		}
	}
}

func TestCanMerge(t *testing.T) {
	for content, want := range map[string]bool{
		"":                                            true,
		"caf\xe9\x1b":                                 true,
		strings.Repeat("a", 7999) + "\x00":            false,
		strings.Repeat("a", 8000) + "\x00":            true,
		strings.Repeat("a", merge.MaxSize):            true,
		strings.Repeat("a", merge.MaxSize+1):          false,
		strings.Repeat("\n", linediff.MaxLines):       true,
		strings.Repeat("\n", linediff.MaxLines) + "a": false,
	} {
		if merge.CanMerge([]byte(content)) != want {
			t.Errorf("CanMerge of %d bytes %.10q is not %v", len(content), content, want)
		}
	}
}

// drawEdits returns a source file, and two edited copies that may share some edits.
func drawEdits(t *rapid.T) (base, ours, theirs []byte) {
	author := edittest.NewAuthor(rapid.Uint64().Draw(t, "seed"))
	source := author.Source(rapid.IntRange(3, 40).Draw(t, "functions"))
	shared := author.Edit(source, rapid.IntRange(0, 2).Draw(t, "shared edits"))
	edits := rapid.IntRange(1, 8)
	ourLines := author.Edit(shared, edits.Draw(t, "our edits"))
	theirLines := author.Edit(shared, edits.Draw(t, "their edits"))
	join := func(lines []string) []byte { return []byte(strings.Join(lines, "")) }
	return join(source), join(ourLines), join(theirLines)
}

func TestMergesAsGitDoes(t *testing.T) {
	dir := t.TempDir()
	all, clean := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		base, ours, theirs := drawEdits(t)
		for name, content := range map[string][]byte{"base": base, "ours": ours, "theirs": theirs} {
			if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		want, err := gittest.Command(t, dir, "git", "merge-file", "-p", "ours", "base", "theirs").Output()
		// Git's exit status is the number of conflicts.
		if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
			t.Fatal(err)
		}
		merged, conflicts := merge.Text(base, ours, theirs)
		if (err == nil) != (len(conflicts) == 0) {
			t.Fatalf("the conflicts are %v, but Git has:\n%s", conflicts, want)
		}
		all++
		if err == nil {
			clean++
		} else {
			merged = merge.Favouring(base, ours, theirs)
			want = []byte(gittest.Sh(t, dir, "git merge-file -p --theirs ours base theirs"))
		}
		if !bytes.Equal(merged, want) {
			t.Fatalf("merged:\n%s\nbut Git has:\n%s", merged, want)
		}
	})
	t.Logf("%d merges, of which %d are clean", all, clean)
}

// TestCleanMergeLosesNoEdit counts lines, and so does not depend on how texts are compared.
func TestCleanMergeLosesNoEdit(t *testing.T) {
	count := func(text []byte) map[string]int {
		counts := map[string]int{}
		for line := range strings.Lines(string(text)) {
			counts[line]++
		}
		return counts
	}
	rapid.Check(t, func(t *rapid.T) {
		base, ours, theirs := drawEdits(t)
		merged, conflicts := merge.Text(base, ours, theirs)
		if len(conflicts) > 0 {
			return
		}
		inBase, inOurs, inTheirs, inMerged := count(base), count(ours), count(theirs), count(merged)
		for line := range count(slices.Concat(base, ours, theirs, merged)) {
			isNew := inBase[line] == 0 && inOurs[line]+inTheirs[line] > 0
			if isNew && inMerged[line] < max(inOurs[line], inTheirs[line]) {
				t.Fatalf("the new line %q is lost:\n%s", line, merged)
			}
			// A line that one side removed is there only as often as the other added it.
			if min(inOurs[line], inTheirs[line]) == 0 && inMerged[line] > inOurs[line]+inTheirs[line] {
				t.Fatalf("the removed line %q is back:\n%s", line, merged)
			}
		}
		if swapped, _ := merge.Text(base, theirs, ours); !bytes.Equal(swapped, merged) {
			t.Fatalf("with the sides swapped:\n%s\nwant:\n%s", swapped, merged)
		}
	})
}

// TestEditsToSeparatePartsAllArrive knows the right result, since it edits each part of a
// file on one side only.
func TestEditsToSeparatePartsAllArrive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		author := edittest.NewAuthor(rapid.Uint64().Draw(t, "seed"))
		var base, ours, theirs, want []byte
		for i, isOurs := range rapid.SliceOfN(rapid.Bool(), 2, 8).Draw(t, "parts") {
			var border string
			for line := range 30 {
				border += fmt.Sprintf("// Part %d, line %d\n", i, line)
			}
			source := author.Source(2)
			part := border + strings.Join(source, "")
			edited := border + strings.Join(author.Edit(source, 2), "")
			base, want = append(base, part...), append(want, edited...)
			if isOurs {
				ours, theirs = append(ours, edited...), append(theirs, part...)
			} else {
				ours, theirs = append(ours, part...), append(theirs, edited...)
			}
		}
		if merged, conflicts := merge.Text(base, ours, theirs); !bytes.Equal(merged, want) {
			t.Fatalf("conflicts %v, and merged:\n%s\nwant:\n%s", conflicts, merged, want)
		}
	})
}

// hostileTexts returns ways to make a text of some lines that is hard to compare.
func hostileTexts(lines int) map[string]func() []byte {
	random := rand.New(rand.NewPCG(1, 0))
	of := func(line func(i int) string) func() []byte {
		return func() (text []byte) {
			for i := range lines - random.IntN(1000) {
				text = append(text, line(i)...)
			}
			return text
		}
	}
	return map[string]func() []byte{
		"equal":     of(func(int) string { return "\n" }),
		"two kinds": of(func(int) string { return fmt.Sprintln(random.IntN(2)) }),
		"unrelated": of(func(int) string { return fmt.Sprintf("%019d\n", random.Int64()) }),
		"shuffled":  of(func(int) string { return fmt.Sprintf("%019d\n", random.IntN(lines)) }),
		"every second": of(func(i int) string {
			return fmt.Sprintf("%019d\n", int64(i)+int64(i%2)*random.Int64N(1<<60))
		}),
	}
}

func TestMemoryAtTheLimits(t *testing.T) {
	for _, name := range []string{"equal", "every second"} {
		text := hostileTexts(linediff.MaxLines)[name]
		base, ours, theirs := text(), text(), text()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		merge.Text(base, ours, theirs)
		runtime.ReadMemStats(&after)
		// This counts garbage too, so the peak is lower.
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 150<<20 {
			t.Errorf("%s: a merge allocates %d MiB", name, allocated>>20)
		}
	}
}

func BenchmarkHostileTexts(b *testing.B) {
	for name, text := range hostileTexts(linediff.MaxLines) {
		b.Run(name, func(b *testing.B) {
			base, ours, theirs := text(), text(), text()
			b.ReportAllocs()
			for b.Loop() {
				merge.Text(base, ours, theirs)
			}
		})
	}
}
