package linediff

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/linediff/edittest"
)

// checkHunks fails unless the hunks are in order, apart, and turn before into after.
func checkHunks(t *testing.T, before, after Lines, hunks []Hunk) {
	t.Helper()
	var rebuilt []byte
	next := 0
	for i, hunk := range hunks {
		if hunk.Old.Len()+hunk.New.Len() == 0 || i > 0 && hunk.Old.Start <= next {
			t.Fatalf("hunk %d, %v, is empty or touches the one before", i, hunk)
		}
		rebuilt = append(rebuilt, before.Bytes(Range{next, hunk.Old.Start})...)
		rebuilt = append(rebuilt, after.Bytes(hunk.New)...)
		next = hunk.Old.End
	}
	rebuilt = append(rebuilt, before.Bytes(Range{next, before.Len()})...)
	if !bytes.Equal(rebuilt, after.content) {
		t.Fatalf("the hunks turn %.200q into %.200q, want %.200q", before.content, rebuilt, after.content)
	}
}

// randomLines returns lines of one letter, out of some kinds.
func randomLines(random *rand.Rand, count, kinds int) Lines {
	var text []byte
	for range count {
		text = append(text, byte('a'+random.IntN(kinds)), '\n')
	}
	return Split(text)
}

func FuzzCompare(f *testing.F) {
	f.Add([]byte("a\nb\n\nc"), []byte("b\n\n\nc\na\r\n"))
	f.Add([]byte(""), []byte("\n"))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		before, after := Split(a), Split(b)
		checkHunks(t, before, after, Compare(before, after))
		checkHunks(t, before, after, CompareForReading(before, after))
	})
}

func TestHunksRebuildTheText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 20_000 {
		before := randomLines(random, random.IntN(30), 1+random.IntN(5))
		after := randomLines(random, random.IntN(30), 1+random.IntN(5))
		checkHunks(t, before, after, Compare(before, after))
		checkHunks(t, before, after, CompareForReading(before, after))
	}
}

func TestSearchThatIsCutShortKeepsOnlyCommonLines(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	draw := func() sequence {
		s := sequence{changed: make([]bool, random.IntN(1<<random.IntN(7)))}
		for line := range s.changed {
			s.numbers = append(s.numbers, random.Int32N(4))
			s.lines = append(s.lines, int32(line))
		}
		return s
	}
	unchanged := func(s sequence) (numbers []int32) {
		for line, number := range s.numbers {
			if !s.changed[line] {
				numbers = append(numbers, number)
			}
		}
		return numbers
	}
	for range 50_000 {
		a, b := draw(), draw()
		s := newSearch(8)
		s.maxEdits = 1 + random.IntN(8)
		s.align(a, b)
		if !slices.Equal(unchanged(a), unchanged(b)) {
			t.Fatalf("of %v and %v, %v and %v are unchanged", a.numbers, b.numbers, unchanged(a), unchanged(b))
		}
	}
}

func TestThousandsOfEditsStayApart(t *testing.T) {
	author := edittest.NewAuthor(1)
	source := author.Source(5000)
	before := Split([]byte(strings.Join(source, "")))
	after := Split([]byte(strings.Join(author.Edit(source, 2000), "")))
	hunks := Compare(before, after)
	checkHunks(t, before, after, hunks)
	removed := 0
	for _, hunk := range hunks {
		removed += hunk.Old.Len()
	}
	if removed > 2000*3 {
		t.Errorf("2000 small edits remove %d of %d lines", removed, before.Len())
	}
}

func TestAnAddedFunctionIsShownWhole(t *testing.T) {
	const first, second, third = "/**\n */\nint a() {\n}\n", "/**\n */\nint b() {\n}\n", "/**\n */\nint c() {\n}\n"
	before := Split([]byte(first + "\n" + third))
	after := Split([]byte(first + "\n" + second + "\n" + third))
	if added := CompareForReading(before, after); string(after.Bytes(added[0].New)) != second+"\n" {
		t.Errorf("added %q", after.Bytes(added[0].New))
	}
	if removed := CompareForReading(after, before); string(after.Bytes(removed[0].Old)) != second+"\n" {
		t.Errorf("removed %q", after.Bytes(removed[0].Old))
	}
}
