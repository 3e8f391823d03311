//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// TestPaging sets all pages of a large result beside those of a tenth of it. If
// each page started over, they would take up to a hundred times as long.
func TestPaging(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "box", "--start")
	h.Sh("box", `for n in 1500 15000; do mkdir /files$n && cd /files$n && seq $n | xargs touch; done
		seq 200000 > /lines200000 && seq 2000000 > /lines2000000 && sync`)
	s := h.MCP(t.TempDir())

	compare := func(measure string, count int, fetch func(count int) int) {
		take := func(count int) samples {
			return sample(3, func() { rig.Equal(t, "the share of results", fetch(count), count) })
		}
		tenth := take(count / 10)
		within(t, measure, take(count), "a tenth of that", tenth, 12, "12 times that")
	}
	compare("`mirage file ls` of 15,000 entries", 15_000, func(count int) int {
		return strings.Count(h.Run("file", "ls", "box", fmt.Sprint("/files", count)), "\n")
	})
	compare("`file_list` of 15,000 entries, page by page", 15_000, func(count int) (listed int) {
		type page struct {
			Entries    []struct{}
			NextCursor string `json:"next_cursor"`
		}
		for cursor := ""; ; {
			got := rig.Call[page](s, "file_list", `{"name":"box","path":"/files%d","cursor":%q}`, count, cursor)
			listed, cursor = listed+len(got.Entries), got.NextCursor
			if cursor == "" {
				return listed
			}
		}
	})
	compare("`mirage file search` in 2,000,000 lines, of which 1 in 100 matches", 2_000_000, func(count int) int {
		return 100 * strings.Count(h.Run("file", "search", "box", "00$", fmt.Sprint("/lines", count)), "\n")
	})
}
