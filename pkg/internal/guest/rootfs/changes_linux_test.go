package rootfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sameTimes gives all files one time, so that only other changes count.
const sameTimes = "\nfind . -exec touch -h -d @1000 {} +\n"

// twoTrees makes a folder with one script, and changes a copy of it with another.
func twoTrees(t *testing.T, first, second string) (baseDir, dir string) {
	t.Helper()
	top := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec",
		"mkdir base; cd base\n"+first+sameTimes+"cp -a . ../built; cd ../built\n"+second)
	cmd.Dir = top
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return top + "/base", top + "/built"
}

func eachEntry(t rapid.TB, baseDir, dir string, visit func(*tar.Header, []byte)) {
	var layer bytes.Buffer
	must(t, PackChanges(&layer, baseDir, dir))
	for entries := tar.NewReader(&layer); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		must(t, err)
		content, err := io.ReadAll(entries)
		must(t, err)
		visit(header, content)
	}
}

func TestALayerHasOnlyWhatChanged(t *testing.T) {
	const base = "mkdir -p d/e lost+found; echo 1 >d/e/f; echo 1 >g; ln g h; echo 1 >i; ln -s d s"
	for script, want := range map[string]string{
		"":                                     "",
		"rmdir lost+found" + sameTimes:         "",
		"echo 1 >i" + sameTimes:                "",
		"echo 2 >i" + sameTimes:                "./ i",
		"touch d/e/f":                          "./ d/ d/e/ d/e/f",
		"chmod 700 d":                          "./ d/",
		"rm -r d h":                            "./ .wh.d .wh.h",
		"rm -r d; echo >d":                     "./ d",
		"rm -r d; mkdir d; echo >d/n":          "./ d/ d/.wh.e d/n",
		"rm s; cp -a d s" + sameTimes:          "./ s/ s/e/ s/e/f",
		"ln -sfn e s" + sameTimes:              "./ s→e",
		"ln i j" + sameTimes:                   "./ i j→i",
		"ln -f i g" + sameTimes:                "./ g h i→g",
		"cp -a h t; mv t h" + sameTimes:        "./ h",
		"echo 2 >h; mkdir -p n/.a" + sameTimes: "./ g h→g n/ n/.a/",
	} {
		baseDir, dir := twoTrees(t, base, script)
		var names []string
		eachEntry(t, baseDir, dir, func(header *tar.Header, _ []byte) {
			names = append(names, strings.TrimSuffix(header.Name+"→"+header.Linkname, "→"))
		})
		if got := strings.Join(names, " "); got != want {
			t.Errorf("after %q, got %q, want %q", script, got, want)
		}
	}
}

func TestANameThatWouldDeleteIsRefused(t *testing.T) {
	baseDir, dir := twoTrees(t, "echo >a", "echo >.wh.a")
	if err := PackChanges(io.Discard, baseDir, dir); !errdefs.Is(err, api.CodeUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestIsUnchanged(t *testing.T) {
	baseDir, dir := twoTrees(t, "mkdir a b; echo >a/key; echo >b/key; ln -s a c", "echo 2 >b/key; rm c; cp -a a c")
	for name, want := range map[string]bool{"/a": true, "/a/key": true, "/b": false, "/b/key": false, "/c/key": false} {
		if got := IsUnchanged(baseDir, dir, name); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

// changeAtRandom makes changes to a few names. Many fail, which is no matter.
func changeAtRandom(t *rapid.T, dir string) {
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	name := rapid.StringMatching(`[abc](/[ab]){0,2}`)
	for range rapid.IntRange(0, 12).Draw(t, "changes") {
		first, second := name.Draw(t, "first"), name.Draw(t, "second")
		switch rapid.IntRange(0, 7).Draw(t, "kind") {
		case 0:
			_ = root.WriteFile(first, []byte(second[:1]), 0o644)
		case 1:
			_ = root.MkdirAll(first, 0o755)
		case 2:
			_ = root.RemoveAll(first)
		case 3:
			_ = root.Link(first, second)
		case 4:
			_ = root.Symlink(first, second)
		case 5:
			_ = root.Rename(first, second)
		case 6:
			_ = root.Chmod(first, 0o700)
		case 7:
			_ = unix.Lsetxattr(dir+"/"+first, "user.note", []byte(second), 0)
		}
	}
	// With one time for all, no change is found by its time alone.
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, unix.Lutimes(path, []unix.Timeval{{Sec: 1000}, {Sec: 1000}}))
	}))
}

// model is a file system as a map from paths to files. Hard links share a file.
type model map[string]*string

// apply follows the OCI specification, and is as strict as Docker about what a layer must bring.
func (m model) apply(t *rapid.T, baseDir, dir string) {
	inLayer := map[string]bool{}
	eachEntry(t, baseDir, dir, func(header *tar.Header, content []byte) {
		name := filepath.Clean(header.Name)
		lacksTarget := header.Typeflag == tar.TypeLink && !inLayer[header.Linkname]
		if inLayer[name] || lacksTarget || name != "." && !inLayer[filepath.Dir(name)] {
			t.Fatalf("%s is repeated, or lacks its folder or its target", name)
		}
		inLayer[name] = true
		gone := strings.Replace(name, whiteoutPrefix, "", 1)
		for other := range m {
			if other == gone || header.Typeflag != tar.TypeDir && strings.HasPrefix(other, gone+"/") {
				delete(m, other)
			}
		}
		switch {
		case gone != name:
		case header.Typeflag == tar.TypeLink:
			m[name] = m[header.Linkname]
		default:
			m[name] = new(fmt.Sprint(header.Typeflag, header.Mode, header.Linkname, header.PAXRecords, content))
		}
	})
}

func (m model) String() string {
	var lines []string
	for name, file := range m {
		first := name
		for other := range m {
			if m[other] == file {
				first = min(first, other)
			}
		}
		lines = append(lines, name+" "+first+" "+*file)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestABaseAndItsLayerMakeTheBuiltTree(t *testing.T) {
	top := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		work, err := os.MkdirTemp(top, "")
		must(t, err)
		empty, baseDir, dir := work+"/empty", work+"/base", work+"/built"
		must(t, errors.Join(os.Mkdir(empty, 0o700), os.Mkdir(baseDir, 0o755)))
		changeAtRandom(t, baseDir)
		must(t, exec.CommandContext(t.Context(), "cp", "-a", baseDir, dir).Run())
		changeAtRandom(t, dir)

		stacked, whole := model{}, model{}
		stacked.apply(t, empty, baseDir)
		stacked.apply(t, baseDir, dir)
		whole.apply(t, empty, dir)
		if stacked.String() != whole.String() {
			t.Fatalf("got\n%s\nwant\n%s", stacked, whole)
		}
	})
}
