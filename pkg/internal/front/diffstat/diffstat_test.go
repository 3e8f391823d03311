package diffstat_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/diffstat"
)

func table(t *testing.T, files []api.FileChange, unlisted int, color bool) string {
	t.Helper()
	summary := api.DiffSummary{Files: unlisted}
	for _, file := range files {
		summary.Count(file)
	}
	var text strings.Builder
	if err := diffstat.WriteStat(&text, files, summary, color); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestTableOfAWorkspace(t *testing.T) {
	got := table(t, []api.FileChange{
		{Path: "main.go", Change: api.Modified, Insertions: 99, Deletions: 1, Bytes: 900},
		{Path: "run.sh", Change: api.Added, Insertions: 10, Mode: "755"},
		{Path: "logo.png", Change: api.Added, Binary: true, Bytes: 1536, Mode: "644"},
		{Path: "latest", Change: api.Added, Type: api.KindLink, Insertions: 1, Mode: "777"},
		{Path: "tool", Change: api.Modified, OldMode: "644", Mode: "755", Bytes: 20},
		{Path: "new", OldPath: "old", Change: api.Renamed, Bytes: 20},
		{Path: "a -> b", Change: api.Deleted, Deletions: 5},
		{Path: "x\nD \x1b", Change: api.Added},
	}, 0, false)
	const want = `M main.go     | 100 +++++++++++++++++++-
A run.sh      |  10 ++, mode 755
A logo.png    | binary, 1.5 KiB
A latest      |   1 +, link
M tool        | 20 B, mode 644 -> 755
R old -> new  | 20 B
D "a -> b"    |   5 -
A "x\nD \x1b"
8 files changed, 110 insertions(+), 6 deletions(-)
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestTableOfADisk(t *testing.T) {
	long := "/" + strings.Repeat("x", 60)
	got := table(t, []api.FileChange{
		{Path: "/opt/app", Change: api.Added, Type: api.KindFolder, Mode: "0755", Bytes: 4096},
		{Path: "/opt/app/su", Change: api.Added, Mode: "4755", Owner: "0:0", Bytes: 2 << 20},
		{Path: "/opt/app/db", Change: api.Added, Owner: "7:7"},
		{Path: "/srv", Change: api.Modified, Owner: "7:0", OldOwner: "0:0"},
		{Path: "/run/fifo", Change: api.Added, Type: api.KindOther},
		{Path: long, Change: api.Modified, Bytes: 1},
	}, 3, false)
	want := `A /opt/app/
A /opt/app/su | 2 MiB, mode 4755
A /opt/app/db | owner 7:7
M /srv        | owner 0:0 -> 7:0
A /run/fifo   | special file
M ` + long + ` | 1 B
… and 3 more
9 files changed
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestColorsAndSingulars(t *testing.T) {
	got := table(t, []api.FileChange{{Path: "f", Change: api.Modified, Insertions: 1, Deletions: 1}}, 0, true)
	const want = "\x1b[33mM\x1b[m f | 2 \x1b[32m+\x1b[m\x1b[31m-\x1b[m\n1 file changed, 1 insertion(+), 1 deletion(-)\n"
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := table(t, nil, 0, true); got != "No files changed\n" {
		t.Errorf("without changes: %q", got)
	}
}
