package patch_test

import (
	"flag"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/filetree/linediff"
	"github.com/mirage/mirage/pkg/internal/filetree/linediff/edittest"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
)

// TestMain makes property tests repeatable and quick. The flags still choose otherwise.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type entry struct {
	mode    uint32
	content string
}

func plain(content string) entry { return entry{patch.ModeFile, content} }

func (e entry) at(path string) patch.Side {
	open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(e.content)), nil }
	return patch.Side{Path: path, Mode: e.mode, Size: int64(len(e.content)), Open: open}
}

// tree has the files of a folder, by path.
type tree map[string]entry

// missingFrom returns the files whose paths the other tree lacks.
func (files tree) missingFrom(other tree) []patch.Candidate {
	var missing []patch.Candidate
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if other[path].mode == 0 {
			missing = append(missing, patch.Candidate{Side: files[path].at(path), ContentID: files[path].content})
		}
	}
	return missing
}

// changes returns what turns one tree into another, in order of path.
func changes(t gittest.T, before, after tree) []patch.File {
	deleted, added := before.missingFrom(after), after.missingFrom(before)
	renames, err := patch.FindRenames(deleted, added)
	if err != nil {
		t.Fatalf("%v", err)
	}
	files := map[string]patch.File{}
	for _, path := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		files[path] = patch.File{Old: before[path].at(path), New: after[path].at(path)}
	}
	for _, r := range renames {
		from, to := deleted[r.Deleted].Side, added[r.Added].Side
		delete(files, from.Path)
		files[to.Path] = patch.File{Old: from, New: to, SameContent: r.SameContent, Similarity: r.Similarity}
	}
	var sorted []patch.File
	for _, path := range slices.Sorted(maps.Keys(files)) {
		sorted = append(sorted, files[path])
	}
	return sorted
}

// render writes the changes in one of the two forms, which must be safe to print.
func render(t gittest.T, write func(io.Writer, patch.File) error, before, after tree) string {
	var text strings.Builder
	for _, file := range changes(t, before, after) {
		if err := write(&text, file); err != nil {
			t.Fatalf("%v", err)
		}
	}
	if escape.Text(text.String()) != text.String() {
		t.Fatalf("unsafe to print: %q", text.String())
	}
	return text.String()
}

func (files tree) writeTo(t gittest.T, dir string) {
	for name, file := range files {
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if err == nil && file.mode == patch.ModeLink {
			err = os.Symlink(file.content, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(file.content), fs.FileMode(file.mode).Perm())
		}
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
}

func readTree(t gittest.T, dir string) tree {
	files := tree{}
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		switch {
		case err != nil:
			return err
		case name == ".git":
			return filepath.SkipDir
		case info.IsDir():
			return nil
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := os.Readlink(path)
			files[name] = entry{patch.ModeLink, target}
			return err
		}
		content, err := os.ReadFile(path)
		files[name] = plain(string(content))
		if info.Mode()&0o100 != 0 {
			files[name] = entry{patch.ModeExecutable, string(content)}
		}
		return err
	})
	if err != nil {
		t.Fatalf("%v", err)
	}
	return files
}

// checkGitApplies has Git apply the patch in dir, and then take it back.
func checkGitApplies(t gittest.T, dir string, before, after tree) {
	text := render(t, patch.Write, before, after)
	before.writeTo(t, dir)
	apply := func(want tree, args ...string) {
		git := gittest.Command(t, dir, "git", append([]string{"apply", "--allow-empty"}, args...)...)
		git.Stdin = strings.NewReader(text)
		if output, err := git.CombinedOutput(); err != nil {
			t.Fatalf("git apply %v: %v\n%s\n%.5000s", args, err, output, text)
		}
		if got := readTree(t, dir); !maps.Equal(got, want) {
			t.Fatalf("git apply %v gives\n%#v, want\n%#v\n%.5000s", args, got, want, text)
		}
	}
	apply(after)
	apply(before, "--reverse")
}

var (
	namePart = rapid.SampledFrom([]string{
		"a", "b", "c", "dev", "null", " ", " b", `"`, `\`, "\t", "\n", "\r", "é", "日本",
		"\xff", "\x1b[2J", "\u202e", "-", "#", "\ndiff --git a", "\n+++ b", " 2020-01-01 00:00:00 +0000",
	})
	oddLine = rapid.SampledFrom([]string{
		"a\r\n", "\r\n", "\r", "no end", "caf\xe9\n", "café\n", "\ufeff", "\x1b[2J\n", "\x00\n", "\f\n", "\u0085\n",
		"\u202e\n", " \n", "-- a/x\n", "++ b/x\n", "diff --git a/x b/x\n", "@@ -1 +1 @@\n", "# \n",
		"\\ No newline at end of file\n", "GIT binary patch\n", "f" + strings.Repeat("é", 50) + "\n",
	})
)

func drawPath(t *rapid.T) string {
	var names []string
	for range rapid.IntRange(1, 3).Draw(t, "depth") {
		names = append(names, strings.Join(rapid.SliceOfN(namePart, 1, 3).Draw(t, "name"), ""))
	}
	return strings.Join(names, "/")
}

func drawEdited(t *rapid.T, author *edittest.Author, content string) string {
	lines := author.Edit(slices.Collect(strings.Lines(content)), rapid.IntRange(0, 3).Draw(t, "edits"))
	for _, line := range rapid.SliceOfN(oddLine, 0, 2).Draw(t, "odd lines") {
		lines = slices.Insert(lines, len(lines)-rapid.IntRange(0, len(lines)).Draw(t, "place"), line)
	}
	return strings.Join(lines, "")
}

func drawEntry(t *rapid.T, author *edittest.Author) entry {
	mode := rapid.SampledFrom([]uint32{patch.ModeFile, patch.ModeExecutable}).Draw(t, "mode")
	switch rapid.SampledFrom([]string{"text", "link", "CRLF", "binary", "empty"}).Draw(t, "kind") {
	case "link":
		// Git itself cannot replace a link that leads to itself with a folder.
		return entry{patch.ModeLink, "nowhere/" + drawPath(t)}
	case "CRLF":
		return entry{mode, strings.ReplaceAll(strings.Join(author.Source(2), ""), "\n", "\r\n")}
	case "binary":
		return entry{mode, "\x00" + string(rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "bytes"))}
	case "empty":
		return entry{mode, ""}
	}
	return entry{mode, drawEdited(t, author, strings.Join(author.Source(3), ""))}
}

// put adds a file, unless its path is in use as a file or as a folder.
func (files tree) put(path string, file entry) {
	for other := range files {
		if strings.HasPrefix(other+"/", path+"/") || strings.HasPrefix(path, other+"/") {
			return
		}
	}
	files[path] = file
}

func drawTrees(t *rapid.T) (before, after tree) {
	author := edittest.NewAuthor(rapid.Uint64().Draw(t, "seed"))
	before, after = tree{}, tree{}
	for range rapid.IntRange(4, 12).Draw(t, "files") {
		path, file := drawPath(t), drawEntry(t, author)
		change := rapid.SampledFrom([]string{"edit", "add", "delete", "replace", "mode", "none"}).Draw(t, "change")
		if change != "add" {
			before.put(path, file)
		}
		switch {
		case change == "delete":
			continue
		case change == "replace":
			file = drawEntry(t, author)
		case change == "edit" && file.mode != patch.ModeLink:
			file.content = drawEdited(t, author, file.content)
		case change == "mode" && file.mode != patch.ModeLink:
			file.mode ^= 0o111
		}
		if rapid.IntRange(0, 2).Draw(t, "moves") == 2 {
			path = drawPath(t)
		}
		after.put(path, file)
	}
	return before, after
}

func TestGitAppliesEveryPatch(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		before, after := drawTrees(t)
		script := rapid.SampledFrom([]string{":", "git init -q --template="}).Draw(t, "repository")
		checkGitApplies(t, gittest.Folder(t, base, script), before, after)
		render(t, patch.WriteForReading, before, after)
	})
}

func TestGitAppliesRareChanges(t *testing.T) {
	link := entry{patch.ModeLink, "target"}
	script := entry{patch.ModeExecutable, "echo\n"}
	long := strings.Repeat("\n", linediff.MaxLines)
	for name, c := range map[string][2]tree{
		"file to folder":       {{"a": plain("1\n")}, {"a/b": plain("2\n")}},
		"link to folder":       {{"a": link}, {"a/b": plain("2\n")}},
		"moved into its place": {{"a": plain("1\n")}, {"a/a": plain("1\n")}},
		"moved link":           {{"a": link}, {"a/b": plain("2\n"), "b": link}},
		"moved script":         {{"a": script}, {"b": script}},
		"script to link":       {{"a": script}, {"a": link}},
		"too many lines":       {{"a": plain(long)}, {"a": plain(long + "x\n")}},
	} {
		t.Run(name, func(t *testing.T) {
			checkGitApplies(t, t.TempDir(), c[0], c[1])
			checkGitApplies(t, t.TempDir(), c[1], c[0])
		})
	}
}

func TestWritesWhatGitWrites(t *testing.T) {
	source := strings.Join(edittest.NewAuthor(1).Source(8), "")
	edited := strings.NewReplacer("name3(", "x(", "name5(", "y(", "name20", "z").Replace(source)
	before := tree{
		"source.go": plain(source), "deleted": plain("gone\n"), "mode": plain("1\n"), "with space": plain("a\nb"),
		"link": {patch.ModeLink, "a"}, "type": plain("file\n"), "old\tname": plain("moved\n"), "crlf": plain("a\r\n"),
	}
	after := tree{
		"source.go": plain(edited), "empty": plain(""), "mode": {patch.ModeExecutable, "1\n"},
		"with space": plain("a\nc"), "link": {patch.ModeLink, "b"}, "type": {patch.ModeLink, "c"},
		"new \"é\"": plain("moved\n"), "crlf": plain("a\r\nb\r\n"), "é é": plain("new\n"),
	}
	dir := gittest.Folder(t, t.TempDir(), "git init -q")
	before.writeTo(t, dir)
	gittest.Sh(t, dir, "git add . && git commit -qm before && git rm -qr .")
	after.writeTo(t, dir)
	want := gittest.Sh(t, dir, "git add . && git diff --cached")
	if got := render(t, patch.Write, before, after); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
