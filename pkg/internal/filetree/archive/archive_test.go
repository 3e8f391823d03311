package archive

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

type failer interface {
	Helper()
	Fatal(args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describe maps each path under top to its mode, time and content.
func describe(t failer, top string) map[string]string {
	found := map[string]string{}
	check(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		// A forged stream can make a sparse file of any size.
		if info.Mode().IsRegular() && info.Size() < 1<<20 {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		found["."+strings.TrimPrefix(path, top)] = fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano(), " ", content)
		return nil
	}))
	return found
}

func names(t failer, top string) string {
	return strings.Join(slices.Sorted(maps.Keys(describe(t, top)))[1:], " ")
}

// scratch returns a folder with the given files, and with folders for names that end in a slash.
func scratch(t testing.TB, paths ...string) string {
	top := t.TempDir()
	t.Cleanup(func() { unlock(top) })
	for _, path := range paths {
		check(t, os.MkdirAll(filepath.Dir(top+"/"+path), 0o755))
		if !strings.HasSuffix(path, "/") {
			check(t, os.WriteFile(top+"/"+path, []byte(path), 0o644))
		}
	}
	return top
}

func unlock(top string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o755)
		}
		return nil
	})
}

func pack(t failer, source Source) []byte {
	var stream bytes.Buffer
	_, err := Pack(&stream, source)
	check(t, err)
	return stream.Bytes()
}

// forge builds a stream from entries such as "dir/", "file", "link->target", "hard=>target" and "device!".
func forge(t failer, entries ...string) []byte {
	var stream bytes.Buffer
	out := tar.NewWriter(&stream)
	for _, entry := range entries {
		header := tar.Header{Typeflag: tar.TypeReg, Name: entry, Mode: 0o6755}
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, target
		} else if name, ok := strings.CutSuffix(entry, "/"); ok {
			header.Typeflag, header.Name = tar.TypeDir, name
		} else if name, ok := strings.CutSuffix(entry, "!"); ok {
			header.Typeflag, header.Name = tar.TypeChar, name
		}
		check(t, out.WriteHeader(&header))
	}
	check(t, out.Close())
	return stream.Bytes()
}

func TestTreesSurviveACopy(t *testing.T) {
	base := scratch(t)
	name := rapid.SampledFrom([]string{"a", "b b", "é", "-", "a.b", strings.Repeat("n", 120), "new\nline"})
	rapid.Check(t, func(t *rapid.T) {
		top, err := os.MkdirTemp(base, "")
		check(t, err)
		source := filepath.Join(top, "source")
		check(t, os.Mkdir(source, 0o755))
		for _, parts := range rapid.SliceOfN(rapid.SliceOfN(name, 1, 4), 0, 8).Draw(t, "paths") {
			// Paths that clash with earlier ones are simply not made.
			path := filepath.Join(source, filepath.Join(parts...))
			_ = os.MkdirAll(filepath.Dir(path), 0o750)
			switch rapid.IntRange(0, 2).Draw(t, "kind") {
			case 0:
				_ = os.Symlink("dangling", path)
			case 1:
				_ = os.Mkdir(path, 0o555)
			default:
				content := rapid.SliceOf(rapid.Byte()).Draw(t, "content")
				mode := fs.FileMode(0o400 | rapid.IntRange(0, 0o377).Draw(t, "mode"))
				_ = os.WriteFile(path, content, mode)
			}
			_ = os.Chtimes(path, time.Time{}, time.Unix(0, rapid.Int64Range(1, 2e18).Draw(t, "time")))
		}
		stream, want := pack(t, Source{Path: source}), describe(t, source)
		landing, report, err := Unpack(bytes.NewReader(stream), Target{Path: filepath.Join(top, "copy")})
		check(t, err)
		entries := report.Files + report.Folders + report.Links
		if got := describe(t, landing); !maps.Equal(got, want) || entries != len(want) {
			t.Fatalf("got %q and %+v, want %q", got, report, want)
		}
		_, _, err = Unpack(bytes.NewReader(stream), Target{Path: landing})
		check(t, err)

		cut := rapid.IntRange(0, len(stream)-1).Draw(t, "cut")
		_, _, err = Unpack(bytes.NewReader(stream[:cut]), Target{Path: filepath.Join(top, "cut")})
		if left, _ := os.ReadDir(top); err == nil || len(left) != 2 {
			t.Fatalf("a stream cut at %d gave %v and left %v", cut, err, left)
		}
	})
}

func TestPlacesFollowDockerCp(t *testing.T) {
	from := scratch(t, "dir/x", "file")
	for _, c := range []struct{ source, target, want string }{
		{"file", "new", "./d ./f ./new"},
		{"file", "new/", "./d ./f ./new ./new/file"},
		{"file", "p/q", "./d ./f ./p ./p/q"},
		{"file", "f", "./d ./f"},
		{"file", "d", "./d ./d/file ./f"},
		{"dir", "new", "./d ./f ./new ./new/x"},
		{"dir/", "d", "./d ./d/dir ./d/dir/x ./f"},
		{"dir/.", "d", "./d ./d/x ./f"},
		{"dir", "f", "already_exists"},
		{"file", "f/", "already_exists"},
	} {
		to := scratch(t, "d/", "f")
		packed := pack(t, Source{Path: from + "/" + c.source})
		_, _, err := Unpack(bytes.NewReader(packed), Target{Path: to + "/" + c.target, Name: NameOf(c.source)})
		got := names(t, to)
		if err != nil {
			got = string(errdefs.From(err).Code)
		}
		if got != c.want {
			t.Errorf("%s to %s: got %s, want %s", c.source, c.target, got, c.want)
		}
	}
}

func TestUncachedReadsGiveTheSameCopy(t *testing.T) {
	top := scratch(t, "tiny")
	for name, size := range map[string]int{"aligned": largeRead, "ragged": largeReadsFrom + 4097} {
		check(t, os.WriteFile(top+"/"+name, bytes.Repeat([]byte(name), size)[:size], 0o644))
	}
	to := scratch(t)
	unpack(t, pack(t, Source{Path: top, UncachedFrom: 1}), Target{Path: to})
	for _, name := range []string{"/tiny", "/aligned", "/ragged"} {
		if read(t, to+name) != read(t, top+name) {
			t.Errorf("%s differs", name)
		}
	}
}

func TestPackLeavesOut(t *testing.T) {
	from := scratch(t, "keep.c", "drop.o", "node_modules/x", "state/secret")
	check(t, unix.Mkfifo(from+"/pipe", 0o600))
	var stream bytes.Buffer
	report, err := Pack(&stream, Source{
		Path:      from,
		Filter:    pathfilter.Filter{Exclude: []string{"*.o", "node_modules"}},
		OffLimits: []string{from + "/state"},
	})
	check(t, err)
	landing, _, err := Unpack(&stream, Target{Path: scratch(t)})
	check(t, err)
	want := []Skip{{"pipe", skipSpecial}, {"state", skipFenced}}
	if got := names(t, landing); got != "./keep.c" || !slices.Equal(report.Skipped, want) {
		t.Errorf("got %s, skipped %v", got, report.Skipped)
	}
}

var hostileStreams = []struct {
	name, entries string
	code          api.Code
	skipped       int
}{
	{"a parent", "./ ../outside/x", api.CodeCorrupt, 0},
	{"an absolute name", "./ /x", api.CodeCorrupt, 0},
	{"a parent in the middle", "./ a/ a/../../x", api.CodeCorrupt, 0},
	{"an unrequested name", "sibling", api.CodeCorrupt, 0},
	{"a link as the root", ".->../outside", api.CodeCorrupt, 0},
	{"a second root", "./ ./", api.CodeCorrupt, 0},
	{"a write through its own link", "./ l->n l/x", api.CodeCorrupt, 0},
	{"a folder over its own link", "./ n/ n/l->. n/l/ n/l/x", "", 1},
	{"a write through an existing link", "./ exit/ exit/x", api.CodeAlreadyExists, 0},
	{"a file over an existing link", "./ exit", "", 0},
	{"outward links", "./ a->/etc b->../outside d/ d/c->../..", "", 3},
	{"chained links", "./ d/ d/e/ d/e/up->.. out->d/e/up/..", "", 1},
	{"links through an existing link", "./ a->exit b->exit/file c->exit/new d/ d/e->../exit/file", "", 4},
	{"a link that a later one would lead out", "./ a->b/exit/file b->.", "", 1},
	{"links that stay in an existing folder", "./ a->b/config.toml b->state c->missing/x", "", 0},
	{"hard links and devices", "./ h=>../outside/file null!", "", 2},
	{"one name twice", "./ x x n/ n/y n/y", "", 2},
	{"a fenced folder", "./ state/ state/config.toml", "", 1},
	{"too many entries", "./ a b c d e f g h i j", api.CodeLimitExceeded, 0},
}

// unpackConfined fails the test if the stream changes or reaches anything but its target.
func unpackConfined(t *testing.T, stream []byte) (Report, error) {
	top := scratch(t, "outside/file", "target/state/config.toml")
	check(t, os.Symlink("../outside", top+"/target/exit"))
	outside := func() map[string]string {
		found := describe(t, top)
		maps.DeleteFunc(found, func(path, _ string) bool {
			return strings.HasPrefix(path, "./target") && !strings.HasPrefix(path, "./target/state/")
		})
		return found
	}
	before := outside()
	_, report, err := Unpack(bytes.NewReader(stream), Target{
		Path:       top + "/target",
		OffLimits:  []string{top + "/target/state"},
		MaxEntries: 10,
		MaxBytes:   1 << 20,
	})
	unlock(top + "/target")
	if after := outside(); !maps.Equal(before, after) {
		t.Errorf("outside the target, %q became %q", before, after)
	}
	for path, description := range describe(t, top+"/target") {
		mode, _, _ := strings.Cut(description, " ")
		if strings.ContainsAny(mode, "ugDpS") || strings.Contains(path, ".mirage-partial") {
			t.Errorf("%s was made with mode %s", path, mode)
		}
		leads, _ := filepath.EvalSymlinks(filepath.Join(top, "target", path))
		leadsOutside := strings.HasSuffix(strings.TrimSuffix(leads, "/file"), filepath.Base(top)+"/outside")
		if leadsOutside && filepath.Base(path) != "exit" {
			t.Errorf("%s leads to %s", path, leads)
		}
	}
	return report, err
}

func TestHostileStreams(t *testing.T) {
	for _, c := range hostileStreams {
		t.Run(c.name, func(t *testing.T) {
			report, err := unpackConfined(t, forge(t, strings.Fields(c.entries)...))
			if (err != nil || c.code != "") && !errdefs.Is(err, c.code) || report.SkippedCount != c.skipped {
				t.Errorf("got %v and skipped %v; want %q and %d", err, report.Skipped, c.code, c.skipped)
			}
		})
	}
}

func TestALinkThatIsThereAlreadyIsNotSkipped(t *testing.T) {
	top := scratch(t, "python", "venv/")
	check(t, os.Symlink("../python", top+"/venv/python"))
	check(t, os.Symlink("python", top+"/venv/python3"))
	sameLink := bytes.NewReader(forge(t, "./", "python3->python"))
	if _, report, err := Unpack(sameLink, Target{Path: top + "/venv"}); err != nil || report.Links != 1 {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestSizeBombsAreRefusedByTheirHeader(t *testing.T) {
	var stream bytes.Buffer
	check(t, tar.NewWriter(&stream).WriteHeader(&tar.Header{Name: rootName, Size: 1 << 55}))
	for limit, want := range map[int64]api.Code{0: api.CodeLimitExceeded, 1 << 60: api.CodeNoSpace} {
		top := scratch(t)
		_, _, err := Unpack(bytes.NewReader(stream.Bytes()), Target{Path: top + "/bomb", MaxBytes: limit})
		if !errdefs.Is(err, want) || names(t, top) != "" {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	for _, c := range hostileStreams {
		f.Add(forge(f, strings.Fields(c.entries)...))
	}
	for _, c := range hostilePieces {
		f.Add(forgePieces(f, c.numbers...))
	}
	f.Fuzz(func(t *testing.T, stream []byte) { _, _ = unpackConfined(t, stream) })
}

func TestASpecialFileIsNotReplaced(t *testing.T) {
	top := scratch(t, "file")
	check(t, unix.Mkfifo(top+"/pipe", 0o600))
	var stream bytes.Buffer
	_, err := Pack(&stream, Source{Path: top + "/file"})
	check(t, err)
	_, _, err = Unpack(&stream, Target{Path: top + "/pipe", Name: "file"})
	if !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Errorf("the copy ended with %v", err)
	}
	if info, err := os.Lstat(top + "/pipe"); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		t.Errorf("the pipe is gone: %v", err)
	}
}
