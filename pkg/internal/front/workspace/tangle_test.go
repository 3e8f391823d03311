package workspace_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
)

// tangle plays what Git is no model for: files and folders that take each other's names, applies of
// some paths, force, and undos long after their apply. It knows only which lines nobody has deleted.
type tangle struct {
	history
	live map[string]bool
	// undoable has the ids of the applies that are in the trash.
	undoable []string
}

var tanglePaths = []string{"a", "a/x", "b", "d", "d/c", "d/e", "d/e/f"}

// free deletes whatever keeps a file from having a name.
func (h *tangle) free(dir, name string) {
	for present := range readTree(h.t, dir) {
		if strings.HasPrefix(name, present+"/") {
			must(h.t, os.Remove(filepath.Join(dir, present)))
		}
	}
	must(h.t, os.RemoveAll(filepath.Join(dir, name)))
	must(h.t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
}

func (h *tangle) edit(dir string) {
	before := readTree(h.t, dir)
	// Most edits are to files that exist, so that those of the two sides meet.
	present := slices.Sorted(maps.Keys(before))
	name := rapid.SampledFrom(slices.Concat(present, present, tanglePaths)).Draw(h.t, "path")
	lines := slices.Collect(strings.Lines(before[name].content))
	switch how := rapid.SampledFrom([]string{"insert", "insert", "rename", "delete"}).Draw(h.t, "edit"); {
	case len(lines) == 0:
		h.free(dir, name)
		h.create(dir, name)
	case how == "insert":
		h.write(dir, name, slices.Insert(lines, rapid.IntRange(0, len(lines)).Draw(h.t, "line"), h.newLine()))
	case how == "rename":
		must(h.t, os.Remove(filepath.Join(dir, name)))
		target := rapid.SampledFrom(tanglePaths).Draw(h.t, "target")
		h.free(dir, target)
		h.write(dir, target, lines)
	default:
		must(h.t, os.Remove(filepath.Join(dir, name)))
	}

	had, has := linesOf(before), linesOf(readTree(h.t, dir))
	maps.DeleteFunc(h.live, func(line string, _ bool) bool { return had[line] && !has[line] })
	for line := range has {
		if !had[line] {
			h.live[line] = true
		}
	}
}

// merge checks a call that writes to dir. It may drop lines only if it says that it has overruled some.
func (h *tangle) merge(dir string, call func() result) result {
	before := readTree(h.t, dir)
	done := call()
	h.t.Logf("%s, overruled %v: %v", done.files, done.Overruled, done.err)
	if errdefs.Is(done.err, api.CodeConflict) {
		sameTree(h.t, "after a conflict", readTree(h.t, dir), before)
		return done
	}
	must(h.t, done.err)
	if len(done.Overruled) > 0 {
		has := linesOf(readTree(h.t, dir))
		for line := range linesOf(before) {
			if !has[line] {
				delete(h.live, line)
			}
		}
	}
	return done
}

func (h *tangle) apply() {
	paths := rapid.SliceOfN(rapid.SampledFrom(tanglePaths), 0, 1).Draw(h.t, "paths")
	options := workspace.ApplyOptions{Force: rapid.Bool().Draw(h.t, "force")}
	applied := h.merge(h.host, func() result { return h.tryApply(h.t.Context(), options, paths...) })
	if applied.err == nil && h.diff(paths...) != "" {
		h.t.Fatalf("after an apply the diff has %s", h.diff(paths...))
	}
	if applied.UndoID != "" {
		h.undoable = append(h.undoable, applied.UndoID)
	}
}

func (h *tangle) sync() {
	force := rapid.Bool().Draw(h.t, "force")
	h.merge(h.guest, func() result { return h.trySync(force) })
}

func (h *tangle) undo() {
	if len(h.undoable) == 0 {
		return
	}
	last := len(h.undoable) - 1
	if h.merge(h.host, func() result { return h.tryUndo(h.undoable[last], false) }).err == nil {
		h.undoable = h.undoable[:last]
	}
}

func (h *tangle) check() {
	onHost, inGuest := linesOf(readTree(h.t, h.host)), linesOf(readTree(h.t, h.guest))
	for _, line := range slices.Sorted(maps.Keys(h.live)) {
		if !onHost[line] && !inGuest[line] {
			h.t.Fatalf("neither side has %q", line)
		}
	}
}

func TestNoLineIsLostInATangledHistory(t *testing.T) {
	b := newBench(t)
	checkSeeded(t, func(t *rapid.T) {
		h := &tangle{history: history{pair: b.pairOf(t, gittest.Folder(t, b.dir, "")), t: t}}
		for _, name := range []string{"a", "b", "d/c"} {
			h.create(h.host, name)
		}
		h.fill()
		h.live = linesOf(readTree(t, h.host))
		sides := rapid.SliceOfN(rapid.SampledFrom([]string{h.guest, h.host}), 0, 3)
		for range 2 {
			for _, step := range []func(){h.apply, h.sync, h.undo, h.sync} {
				for _, dir := range sides.Draw(t, "sides") {
					h.edit(dir)
				}
				step()
				h.check()
			}
		}

		// Two merges that go through leave the sides alike.
		applied := h.merge(h.host, func() result { return h.tryApply(t.Context(), workspace.ApplyOptions{}) })
		if applied.err == nil && h.merge(h.guest, func() result { return h.trySync(false) }).err == nil {
			sameTree(t, "the guest at the end", readTree(t, h.guest), readTree(t, h.host))
		}
		h.check()
	})
}
