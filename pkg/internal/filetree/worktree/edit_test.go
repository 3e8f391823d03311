package worktree

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/tests/rig"
)

func versionOf(t *testing.T, content string) manifest.Version {
	t.Helper()
	if content == "" {
		return manifest.Version{}
	}
	version, err := manifest.VersionOf(manifest.Regular, strings.NewReader(content), nil)
	rig.Must(t, err)
	return version
}

const (
	files   = "printf old > a; mkdir d; printf old > d/x; printf old > f"
	listing = "find . -mindepth 1 | sort | xargs; find . -type f | sort | xargs cat"
)

// beginEdit stages an edit of files in which a file and a folder each take the other's place.
func beginEdit(t *testing.T, dir string) *Edit {
	t.Helper()
	tree, err := Open(dir, nil)
	rig.Must(t, err)
	t.Cleanup(tree.Close)
	edit, err := tree.BeginEdit("1")
	rig.Must(t, err)
	t.Cleanup(edit.Close)
	for _, s := range []struct{ path, old, new string }{
		{"d/x", "old", ""}, {"f", "old", ""}, {"a", "old", "new"}, {"d", "", "new"}, {"f/y/z", "", "new"},
	} {
		step := Step{Old: versionOf(t, s.old), New: manifest.Entry{Path: s.path, Version: versionOf(t, s.new)}}
		rig.Must(t, edit.Add(step, strings.NewReader(s.new)))
	}
	return edit
}

// dieAfter does the start of a commit, as a process that is killed would.
func dieAfter(t *testing.T, edit *Edit, steps int) {
	t.Helper()
	rig.Must(t, edit.tree.createFile(place{dir: edit.work, name: committingFile}, manifest.Regular, noContent()))
	for i := range steps {
		rig.Must(t, edit.swap(i))
	}
}

func rollBackAnew(t *testing.T, dir string, steps []Step) (setAside []string) {
	t.Helper()
	tree, err := Open(dir, nil)
	rig.Must(t, err)
	defer tree.Close()
	edit, err := tree.ResumeEdit("1")
	rig.Must(t, err)
	defer edit.Close()
	setAside, err = edit.Rollback(steps)
	rig.Must(t, err)
	return setAside
}

func TestAnEditCanBeRolledBackFromAnyStep(t *testing.T) {
	for steps := range 6 {
		dir := gittest.Folder(t, t.TempDir(), files)
		before := gittest.Sh(t, dir, listing)
		edit := beginEdit(t, dir)
		dieAfter(t, edit, steps)
		rig.Equal(t, "files set aside", len(rollBackAnew(t, dir, edit.Steps())), 0)
		rig.Equal(t, "the folder", gittest.Sh(t, dir, listing), before)
	}
}

func TestARollbackKeepsWhatWasWrittenSince(t *testing.T) {
	dir := gittest.Folder(t, t.TempDir(), files)
	edit := beginEdit(t, dir)
	dieAfter(t, edit, 5)
	gittest.Sh(t, dir, "printf mine > a; printf mine > d")
	rig.Equal(t, "files set aside", strings.Join(rollBackAnew(t, dir, edit.Steps()), " "), "0.old.before-1 a.before-1")
	rig.Equal(t, "the folder", gittest.Sh(t, dir, listing),
		"./0.old.before-1 ./a ./a.before-1 ./d ./f\noldmineoldmineold")
}

func TestASaveDuringAnEditIsNotLost(t *testing.T) {
	for _, save := range []string{"printf mine > a", "rm a", "printf mine > d/x", "printf mine > d/new", "chmod +x f"} {
		dir := gittest.Folder(t, t.TempDir(), files)
		edit := beginEdit(t, dir)
		gittest.Sh(t, dir, save)
		rig.Equal(t, "the code after "+save, errdefs.From(edit.Commit()).Code, api.CodeConflict)
		_, err := edit.Rollback(edit.Steps())
		rig.Must(t, err)
		want := gittest.Sh(t, gittest.Folder(t, t.TempDir(), files+"; "+save), listing)
		rig.Equal(t, "the folder after "+save, gittest.Sh(t, dir, listing), want)
	}
}
