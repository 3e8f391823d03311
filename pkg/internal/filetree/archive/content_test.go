package archive

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

func read(t failer, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func stat(t failer, path string) os.FileInfo {
	t.Helper()
	info, err := os.Lstat(path)
	check(t, err)
	return info
}

// unpack returns the receiver's report.
func unpack(t failer, stream []byte, target Target) Report {
	t.Helper()
	_, report, err := Unpack(bytes.NewReader(stream), target)
	check(t, err)
	return report
}

func TestHolesSurviveACopy(t *testing.T) {
	top := scratch(t)
	rapid.Check(t, func(t *rapid.T) {
		check(t, os.RemoveAll(top+"/stage"))
		file, err := os.Create(top + "/source")
		check(t, err)
		defer file.Close()
		place := rapid.Map(rapid.Int64Range(0, 1000), func(n int64) int64 { return n * 4000 })
		for _, offset := range rapid.SliceOfN(place, 0, 4).Draw(t, "offsets") {
			length := rapid.IntRange(0, bufferSize/2).Draw(t, "length")
			_, err := file.WriteAt(bytes.Repeat([]byte{1, 0, 2}, length), offset)
			check(t, err)
		}
		check(t, file.Truncate(place.Draw(t, "size")))
		source := stat(t, file.Name())

		stream := pack(t, Source{Path: file.Name(), UncachedFrom: rapid.Int64Range(0, 1).Draw(t, "uncached")})
		staged, _, err := Stage(bytes.NewReader(stream), Target{Path: top + "/stage"})
		check(t, err)
		landing, report, err := staged.Land(t.Context(), Target{Path: top + "/copy"})
		check(t, err)
		if read(t, landing) != read(t, file.Name()) || report.Bytes != source.Size() {
			t.Fatalf("the copy differs, and its report is %+v", report)
		}
		const slack = 16 << 10
		taken := hostfs.Allocated(stat(t, landing))
		if limit := hostfs.Allocated(source) + slack; taken > limit || int64(len(stream)) > limit {
			t.Fatalf("%d bytes of data took %d in the stream, and %d on the disk", limit-slack, len(stream), taken)
		}
		cut := rapid.IntRange(0, len(stream)-1).Draw(t, "cut")
		if _, _, err := Unpack(bytes.NewReader(stream[:cut]), Target{Path: top + "/cut"}); err == nil {
			t.Fatalf("a stream cut at %d was taken for whole", cut)
		}
	})
}

func TestHolesDoNotCountTowardTheLimit(t *testing.T) {
	const size = 2 << 40
	top := scratch(t, "lastlog")
	check(t, os.Truncate(top+"/lastlog", size))
	unpack(t, pack(t, Source{Path: top + "/lastlog"}), Target{Path: top + "/copy", MaxBytes: 1 << 20})
	if got := stat(t, top+"/copy").Size(); got != size {
		t.Errorf("the copy has %d bytes", got)
	}
}

// A swap file must have no holes.
func TestWrittenZerosStayOnTheDisk(t *testing.T) {
	top := scratch(t)
	check(t, os.WriteFile(top+"/swap", make([]byte, 1<<20), 0o600))
	unpack(t, pack(t, Source{Path: top + "/swap"}), Target{Path: top + "/copy"})
	if got, want := hostfs.Allocated(stat(t, top+"/copy")), hostfs.Allocated(stat(t, top+"/swap")); got != want {
		t.Errorf("the copy takes %d bytes, and the original %d", got, want)
	}
}

func TestAPlainTarHasZerosForHoles(t *testing.T) {
	top := scratch(t, "f")
	check(t, os.Truncate(top+"/f", 1<<20))
	in := tar.NewReader(bytes.NewReader(pack(t, Source{Path: top + "/f", PlainTar: true})))
	_, err := in.Next()
	check(t, err)
	if content, err := io.ReadAll(in); err != nil || string(content) != read(t, top+"/f") {
		t.Errorf("got %d bytes, and %v", len(content), err)
	}
}

// meddler changes a file once a copy of it is under way.
type meddler struct {
	bytes.Buffer
	change func()
}

func (m *meddler) Write(p []byte) (int, error) {
	m.change()
	return m.Buffer.Write(p)
}

func TestAFileThatChangesIsCopiedAndNamed(t *testing.T) {
	const size = 4 * bufferSize
	for name, c := range map[string]struct {
		newSize func(old int64) int64
		sparse  bool
	}{
		"it shrinks":           {func(int64) int64 { return size / 2 }, false},
		"it grows without end": {func(old int64) int64 { return old + 2*bufferSize }, false},
		"a sparse one shrinks": {func(int64) int64 { return size / 2 }, true},
		"a sparse one grows":   {func(old int64) int64 { return old + 1 }, true},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := scratch(t, "next"), scratch(t)
			log := from + "/log"
			check(t, os.WriteFile(log, bytes.Repeat([]byte("x"), size), 0o644))
			if c.sparse {
				check(t, os.Truncate(log, 2*size))
			}
			stream := meddler{change: func() { check(t, os.Truncate(log, c.newSize(stat(t, log).Size()))) }}
			report, err := Pack(&stream, Source{Path: from})
			check(t, err)
			unpack(t, stream.Bytes(), Target{Path: to})
			got, want := read(t, to+"/log"), read(t, log)
			if !strings.HasPrefix(want, got) || len(got) < min(size, len(want)) || read(t, to+"/next") != "next" {
				t.Errorf("got %d bytes of %d", len(got), len(want))
			}
			if !slices.Equal(report.Changed, []string{"log"}) {
				t.Errorf("the report names %q", report.Changed)
			}
		})
	}
}

// forgePieces builds the stream of a folder with one file, from the numbers after its header.
func forgePieces(t failer, numbers ...int64) []byte {
	var stream bytes.Buffer
	out := tar.NewWriter(&stream)
	check(t, out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: rootName, Mode: 0o755}))
	check(t, out.WriteHeader(&tar.Header{Typeflag: typePieces, Name: "file", Mode: 0o644}))
	check(t, writeNumbers(&stream, numbers...))
	return append(stream.Bytes(), make([]byte, 1024)...)
}

var hostilePieces = map[string]struct {
	numbers []int64
	code    api.Code
}{
	"too much data is announced": {[]int64{1 << 41}, api.CodeLimitExceeded},
	"more than was announced":    {[]int64{0, 0, 1 << 41}, api.CodeLimitExceeded},
	"an absurd size":             {[]int64{0, 1 << 62, 0}, api.CodeLimitExceeded},
	"a negative offset":          {[]int64{0, -1, 8, 7}, api.CodeCorrupt},
	"pieces that overlap":        {[]int64{0, 0, 8, 7, 4, 8, 7}, api.CodeCorrupt},
	"an end before the data":     {[]int64{0, 0, 8, 7, 4, 0}, api.CodeCorrupt},
}

func TestHostilePieces(t *testing.T) {
	for name, c := range hostilePieces {
		top := scratch(t)
		_, _, err := Unpack(bytes.NewReader(forgePieces(t, c.numbers...)), Target{Path: top + "/copy"})
		if !errdefs.Is(err, c.code) || names(t, top) != "" {
			t.Errorf("%s: got %v and left %q, want %s", name, err, names(t, top), c.code)
		}
	}
}

func TestThePiecesOfASkippedFileArePassedOver(t *testing.T) {
	from, to := scratch(t, "state/sparse", "z"), scratch(t, "state/")
	check(t, os.Truncate(from+"/state/sparse", 1<<20))
	unpack(t, pack(t, Source{Path: from}), Target{Path: to, OffLimits: []string{to + "/state"}})
	if got := names(t, to); got != "./state ./z" {
		t.Errorf("got %s", got)
	}
}

func TestACopyOfAnIgnoredFolderSaysWhyItIsEmpty(t *testing.T) {
	top := scratch(t, ".git/HEAD", ".git/objects/", ".git/refs/", "dist/app")
	check(t, os.WriteFile(top+"/.gitignore", []byte("dist"), 0o644))
	source := Source{Path: filepath.Join(top, "dist"), Filter: pathfilter.Filter{Gitignore: true}}
	report, err := Pack(io.Discard, source)
	if err != nil || report.Files != 0 || !slices.Equal(report.Skipped, []Skip{{rootName, skipIgnored}}) {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestARetryClearsWhatAKilledCopyLeft(t *testing.T) {
	from := scratch(t, "file", "folder/f")
	check(t, os.Symlink("file", from+"/link"))
	to := scratch(t,
		".file.mirage-partial", ".folder.mirage-partial/half", ".link.mirage-partial", ".link.mirage-partial.link")
	unpack(t, pack(t, Source{Path: from}), Target{Path: to})
	if got, want := names(t, to), names(t, from); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAReplacedFileKeepsItsOtherNames(t *testing.T) {
	for _, c := range []struct {
		// The target's a, b and other are one file.
		a, b           string
		keepsHardLinks bool
		want           string
		stillLinked    bool
	}{
		{"new", "new", true, "new new new", true},
		{"a longer one", "b", true, "a longer one b a longer one", false},
		{"other", "b", true, "other b other", false},
		{"new", "new", false, "new new other", false},
	} {
		from, to := scratch(t), scratch(t, "other")
		for name, content := range map[string]string{"/a": c.a, "/b": c.b} {
			check(t, os.WriteFile(from+name, []byte(content), 0o750))
			check(t, os.Link(to+"/other", to+name))
		}
		unpack(t, pack(t, Source{Path: from}), Target{Path: to, KeepsHardLinks: c.keepsHardLinks})
		got := read(t, to+"/a") + " " + read(t, to+"/b") + " " + read(t, to+"/other")
		linked := os.SameFile(stat(t, to+"/a"), stat(t, to+"/b"))
		if got != c.want || linked != c.stillLinked || names(t, to) != "./a ./b ./other" {
			t.Errorf("%+v: got %q in %s", c, got, names(t, to))
		}
		if got, want := describe(t, to)["./b"], describe(t, from)["./b"]; got != want {
			t.Errorf("%+v: b is %s, want %s", c, got, want)
		}
	}
}
