package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/treediff"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/tests/rig"
)

func TestDiffSinceInEveryState(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "dev")
	snapshot := func(name string) {
		_, _, err := host.VMs.Snapshot(t.Context(), v, name)
		rig.Must(t, err)
	}
	diff := func(name string, paths ...string) string {
		t.Helper()
		c := &Call{Services: host}
		args := api.DiffArgs{Name: name, Since: "before", Paths: paths, Paging: api.Everything()}
		plan, err := resolveDiffSince(c, &args)
		rig.Must(t, err)
		result, err := diffSince(t.Context(), c, plan)
		rig.Must(t, err)
		var lines []string
		for _, file := range result.Files {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(file.Change, " ", file.Path, " ", file.Mode)))
		}
		return strings.Join(append(lines, result.Notices...), "; ")
	}
	machinetest.Sh(t, host, v, "mkdir /app && ln -s /app /alias && cd /app && touch gone same && echo 1 > edited")
	snapshot("before")
	machinetest.Sh(t, host, v, "cd /app && rm gone && touch same /run/x && echo 2 > edited")
	machinetest.Sh(t, host, v, "umask 077 && touch /root/new")
	snapshot("after")

	const all = "modified /app/edited; deleted /app/gone; added /root/new 600"
	rig.Equal(t, "a running VM", diff("dev"), all)
	rig.Equal(t, "the snapshots", len(v.Snapshots().Names()), 2)
	machinetest.Sh(t, host, v, "rm /root/new")
	rig.Equal(t, "another snapshot", diff("dev@after"), all)
	rig.Equal(t, "some paths", diff("dev@after", "/alias/gone", "new", "/typo"),
		`deleted /app/gone; added /root/new 600; Neither disk has "/typo".`)
	_, err := host.VMs.Stop(t.Context(), v, false)
	rig.Must(t, err)
	rig.Equal(t, "a stopped VM", diff("dev", "/app", "/root"), "modified /app/edited; deleted /app/gone")
}

func TestPagesOfChangesHoldEachOnce(t *testing.T) {
	stems := rapid.SampledFrom([]string{"/", "/" + strings.Repeat("x", maxCursorPath-2), "/\xff"})
	rapid.Check(t, func(t *rapid.T) {
		distinct := map[string]bool{}
		for _, name := range rapid.SliceOf(rapid.StringMatching(`[ab/]{1,3}`)).Draw(t, "names") {
			distinct[stems.Draw(t, "stem")+name] = true
		}
		paths := slices.Sorted(maps.Keys(distinct))
		limit := rapid.IntRange(1, 3).Draw(t, "limit")
		var shown []string
		for cursor, more := "", true; more; more = cursor != "" {
			from, err := parseFileCursor(cursor)
			if err != nil || len(cursor) > 512 {
				t.Fatalf("the cursor %q: %v", cursor, err)
			}
			page := changePage{from: from, limit: limit}
			for _, path := range paths {
				page.add(treediff.Change{Path: path, Kind: api.Added})
			}
			if page.result.Summary.Added != len(paths) || len(page.result.Files) > limit {
				t.Fatalf("a page of %d: %+v", limit, page.result)
			}
			for _, file := range page.result.Files {
				shown = append(shown, file.Path)
			}
			cursor = page.result.NextCursor
		}
		if !slices.Equal(shown, paths) {
			t.Fatalf("got %q, want %q", shown, paths)
		}
	})
}

func TestAChangeOfOwnerIsDescribed(t *testing.T) {
	change := treediff.Change{Path: "/f", Kind: api.Modified, Mode: 0o644, OldMode: 0o644}
	rig.Equal(t, "the same owner", describeDiskChange(change), api.FileChange{Path: "/f", Change: api.Modified})
	change.Owner.UID = 7
	want := api.FileChange{Path: "/f", Change: api.Modified, Owner: "7:0", OldOwner: "0:0"}
	rig.Equal(t, "another", describeDiskChange(change), want)
}
