package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// trailOf stores entries with so many to a file.
func trailOf(t *testing.T, entries []Entry, perFile int) Trail {
	t.Helper()
	trail := Trail{dir: t.TempDir(), maxBytes: 1 << 30, maxFiles: 100}
	for i, chunk := range slices.Collect(slices.Chunk(entries, perFile)) {
		var text bytes.Buffer
		for _, entry := range chunk {
			_ = json.NewEncoder(&text).Encode(entry)
		}
		name := fmt.Sprintf("audit-%08d.jsonl", i+1)
		if (i+1)*perFile > len(entries) {
			name = currentFile
		}
		if err := os.WriteFile(filepath.Join(trail.dir, name), text.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return trail
}

// calls returns entries of about 1 KB, one for each second from the epoch.
func calls(count int) (entries []Entry) {
	args := json.RawMessage(`"` + strings.Repeat("x", 900) + `"`)
	for i := range count {
		when := epoch.Add(time.Duration(i) * time.Second)
		entries = append(entries, Entry{ID: strconv.Itoa(i), Time: when, Result: OK, Args: args})
	}
	return entries
}

func TestAQueryGivesWhatReadingEverythingGives(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		var entries []Entry
		ended := map[string]bool{}
		for i, call := range rapid.SliceOfN(rapid.IntRange(0, 15), 0, 40).Draw(t, "calls") {
			entry := Entry{ID: strconv.Itoa(call), Op: strconv.Itoa(call % 2), Result: OK}
			entry.Time = epoch.Add(time.Duration(i+rapid.IntRange(-3, 3).Draw(t, "skew")) * time.Second)
			if ended[entry.ID] {
				continue
			}
			if call%3 != 0 && !slices.ContainsFunc(entries, func(e Entry) bool { return e.ID == entry.ID }) {
				entry.Result = Started
			}
			ended[entry.ID] = entry.Result == OK
			entries = append(entries, entry)
		}
		query := Query{
			Op:     rapid.SampledFrom([]string{"", "1"}).Draw(t, "op"),
			Result: rapid.SampledFrom([]string{"", OK, Started}).Draw(t, "result"),
			Since:  rapid.SampledFrom([]time.Time{{}, epoch.Add(10 * time.Second)}).Draw(t, "since"),
			Limit:  rapid.IntRange(0, 6).Draw(t, "limit"),
		}
		var want []string
		for _, entry := range entries {
			if (entry.Result == OK || !ended[entry.ID]) && query.matches(entry) {
				want = append(want, entry.ID+":"+entry.Result)
			}
		}
		if query.Limit > 0 {
			want = want[max(0, len(want)-query.Limit):]
		}
		trail := trailOf(outer, entries, rapid.IntRange(5, 20).Draw(t, "perFile"))
		if got := results(outer, trail, query); got != strings.Join(want, " ") {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestOldFilesAreNotRead(t *testing.T) {
	entries := calls(9000)
	entries[8990].Time = time.Unix(0, 0) // a wrong clock hides nothing before it
	trail := trailOf(t, entries, 3000)
	// Reading a folder fails.
	if err := os.Mkdir(filepath.Join(trail.dir, "audit-00000000.jsonl"), 0o700); err != nil {
		t.Fatal(err)
	}
	for query, want := range map[Query]int{{Since: epoch.Add(5000 * time.Second)}: 3999, {Limit: 3500}: 3500} {
		if got := strings.Count(results(t, trail, query), ":ok"); got != want {
			t.Errorf("%+v: %d calls, want %d", query, got, want)
		}
	}
	if err := trail.Each(Query{}, func(Entry) error { return nil }); err == nil {
		t.Error("the oldest file was not needed for the whole trail either")
	}
}

func TestTheWholeTrailIsReadInLittleMemory(t *testing.T) {
	trail := trailOf(t, calls(20_000), 5000)
	liveBytes := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, seen := liveBytes(), 0
	err := trail.Each(Query{}, func(Entry) error {
		seen++
		if seen%5000 == 1 && liveBytes()-before > 3*maxLine {
			return fmt.Errorf("%d bytes are held", liveBytes()-before)
		}
		return nil
	})
	if err != nil || seen != 20_000 {
		t.Errorf("%d calls: %v", seen, err)
	}
}

func TestALongDamagedLineSpoilsNoOther(t *testing.T) {
	trail := trailOf(t, calls(2), 10)
	if err := os.Truncate(filepath.Join(trail.dir, currentFile), 3*maxLine); err != nil {
		t.Fatal(err)
	}
	trail.End(execIn("a", "web"), op.Result{}, nil)
	for query, want := range map[Query]string{{}: "0:ok 1:ok a:ok", {Limit: 2}: "1:ok a:ok"} {
		if got := results(t, trail, query); got != want {
			t.Errorf("%+v: got %q", query, got)
		}
	}
}
