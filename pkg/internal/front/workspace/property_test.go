package workspace_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/tests/rig"
)

// history plays random edits on both sides. Each line that it writes is like no other.
type history struct {
	*pair
	t       *rapid.T
	scratch string
	lines   int
	// base is the merge base, as the model has it.
	base tree
	// renamed says that a file has moved, which git merge-file knows nothing of.
	renamed bool
}

var historyPaths = []string{"a", "b", "d/c", "d/e/f"}

func (h *history) newLine() string {
	h.lines++
	return fmt.Sprintf("line %d\n", h.lines)
}

func (h *history) write(dir, name string, lines []string) {
	path := filepath.Join(dir, name)
	must(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(h.t, os.WriteFile(path, []byte(strings.Join(lines, "")), 0o644))
}

func (h *history) create(dir, name string) {
	var lines []string
	for range 12 {
		lines = append(lines, h.newLine())
	}
	h.write(dir, name, lines)
}

func (h *history) edit(dir string, mayRename bool) {
	name := rapid.SampledFrom(historyPaths).Draw(h.t, "path")
	path := filepath.Join(dir, name)
	present := readTree(h.t, dir)
	old, exists := present[name]
	if !exists {
		h.create(dir, name)
		return
	}
	lines := slices.Collect(strings.Lines(old.content))
	at := rapid.IntRange(0, len(lines)).Draw(h.t, "line")
	end := min(at+1, len(lines))
	switch rapid.SampledFrom([]string{"insert", "replace", "cut", "chmod", "rename", "delete"}).Draw(h.t, "edit") {
	case "insert":
		h.write(dir, name, slices.Insert(lines, at, h.newLine()))
	case "replace":
		h.write(dir, name, slices.Replace(lines, at, end, h.newLine()))
	case "cut":
		h.write(dir, name, slices.Delete(lines, at, end))
	case "chmod":
		must(h.t, os.Chmod(path, old.mode^0o111))
	case "delete":
		must(h.t, os.Remove(path))
	case "rename":
		target := rapid.SampledFrom(historyPaths).Draw(h.t, "target")
		if _, isTaken := present[target]; mayRename && !isTaken {
			must(h.t, os.MkdirAll(filepath.Dir(filepath.Join(dir, target)), 0o755))
			must(h.t, os.Rename(path, filepath.Join(dir, target)))
			h.renamed = true
		}
	}
}

// mergeFile asks Git.
func (h *history) mergeFile(ours, base, theirs string) (merged string, isClean bool) {
	for name, content := range map[string]string{"ours": ours, "base": base, "theirs": theirs} {
		h.write(h.scratch, name, []string{content})
	}
	output, err := gittest.Command(h.t, h.scratch, "git", "merge-file", "-p", "ours", "base", "theirs").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() < 128 {
		return "", false
	}
	must(h.t, err)
	return string(output), true
}

// expect is the model of a merge without renames.
func (h *history) expect(ours, theirs tree) (merged tree, conflicts []string) {
	merged = tree{}
	for _, name := range historyPaths {
		base, our, their := h.base[name], ours[name], theirs[name]
		result, isClean := our, true
		switch absent := (node{}); {
		case their == base, their == our:
		case our == base:
			result = their
		case base == absent, our == absent, their == absent:
			isClean = false
		default:
			result.content, isClean = h.mergeFile(our.content, base.content, their.content)
			if their.mode != base.mode {
				result.mode = their.mode
			}
		}
		if !isClean {
			conflicts = append(conflicts, name)
		}
		if result != (node{}) {
			merged[name] = result
		}
	}
	return merged, conflicts
}

func linesOf(files tree) map[string]bool {
	lines := map[string]bool{}
	for _, file := range files {
		for line := range strings.Lines(file.content) {
			lines[line] = true
		}
	}
	return lines
}

// carry checks one apply or sync, and reports whether it went through.
func (h *history) carry(from, to string, do func() result) (result, bool) {
	ours, theirs := readTree(h.t, to), readTree(h.t, from)
	done := do()
	after := readTree(h.t, to)
	sameTree(h.t, "the side that sends", readTree(h.t, from), theirs)

	if done.err != nil {
		if !errdefs.Is(done.err, api.CodeConflict) {
			h.t.Fatal(done.err)
		}
		sameTree(h.t, "after a conflict", after, ours)
	} else {
		h.checkNothingLost(ours, theirs, after)
	}
	if !h.renamed {
		want, conflicts := h.expect(ours, theirs)
		for _, name := range conflicts {
			if done.err == nil || !strings.Contains(done.err.Error(), "\n"+name+": ") {
				h.t.Fatalf("Git finds a conflict in %s, and the error is %v", name, done.err)
			}
		}
		if len(conflicts) == 0 {
			must(h.t, done.err)
			sameTree(h.t, "the merge", after, want)
		}
	}
	if done.err == nil {
		h.base = theirs
	}
	return done, done.err == nil
}

func (h *history) checkNothingLost(ours, theirs, after tree) {
	inBase, inTheirs, inAfter := linesOf(h.base), linesOf(theirs), linesOf(after)
	for line := range linesOf(ours) {
		theyDeletedIt := inBase[line] && !inTheirs[line]
		// With renames a line can be in two files, and they may have deleted the one that we have.
		mayBeElsewhere := h.renamed && inBase[line]
		if !theyDeletedIt && !inAfter[line] && !mayBeElsewhere {
			h.t.Fatalf("our %q is lost", line)
		}
	}
	for line := range inTheirs {
		if !inBase[line] && !inAfter[line] {
			h.t.Fatalf("their %q is lost", line)
		}
	}
}

func (h *history) applyAndMaybeUndo() {
	host, base := readTree(h.t, h.host), maps.Clone(h.base)
	diff := h.diff()
	applied, ok := h.carry(h.guest, h.host, func() result {
		return h.tryApply(h.t.Context(), workspace.ApplyOptions{})
	})
	if ok && h.diff() != "" {
		h.t.Fatalf("after an apply the diff has %s", h.diff())
	}
	if !ok || applied.UndoID == "" || !rapid.Bool().Draw(h.t, "undo") {
		return
	}
	must(h.t, h.tryUndo(applied.UndoID, false).err)
	sameTree(h.t, "after an undo", readTree(h.t, h.host), host)
	if h.diff() != diff {
		h.t.Fatalf("after an undo the diff has %s, not %s", h.diff(), diff)
	}
	h.base = base
}

// checkSeeded plays the same cases each time, unless -rapid.seed asks for others.
func checkSeeded(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		rig.Must(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, property)
}

func TestNoEditIsEverLost(t *testing.T) {
	b := newBench(t)
	checkSeeded(t, func(t *rapid.T) {
		h := &history{pair: b.pairOf(t, gittest.Folder(t, b.dir, "")), t: t, scratch: b.dir}
		for _, name := range historyPaths[:3] {
			h.create(h.host, name)
		}
		h.fill()
		h.base = readTree(t, h.host)
		mayRename := rapid.Bool().Draw(t, "renames")
		for range 3 {
			for _, dir := range []string{h.host, h.guest} {
				for range rapid.IntRange(1, 3).Draw(t, "edits") {
					h.edit(dir, mayRename)
				}
			}
			if rapid.Bool().Draw(t, "apply") {
				h.applyAndMaybeUndo()
			} else {
				h.carry(h.host, h.guest, func() result { return h.trySync(false) })
			}
		}
	})
}
