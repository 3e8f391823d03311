package ext4_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
)

// image is a file system under test, judged by e2fsprogs.
type image struct {
	*ext4.Writer
	t    testing.TB
	path string
}

func newImage(t testing.TB, opts ext4.Options) image {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "disk.raw"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	w, err := ext4.NewWriter(file, opts)
	if err != nil {
		t.Fatal(err)
	}
	return image{w, t, file.Name()}
}

func (m image) add(header tar.Header) {
	m.t.Helper()
	if err := m.Add(&header, nil); err != nil {
		m.t.Fatal(err)
	}
}

func (m image) file(name, content string) {
	m.t.Helper()
	header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}
	if err := m.Add(header, strings.NewReader(content)); err != nil {
		m.t.Fatal(err)
	}
}

func (m image) tool(name string, args ...string) string {
	m.t.Helper()
	out, err := exec.CommandContext(m.t.Context(), filepath.Join("/sbin", name), args...).Output()
	if err != nil {
		m.t.Fatalf("%s %v: %v\n%.4000s", name, args, err, out)
	}
	return string(out)
}

// finish closes the file system and has e2fsck find nothing to mend.
func (m image) finish() {
	m.t.Helper()
	if err := m.Close(); err != nil {
		m.t.Fatal(err)
	}
	m.check()
}

func (m image) check() {
	m.t.Helper()
	if out := m.tool("e2fsck", "-fn", m.path); strings.Contains(out, "? no") {
		m.t.Fatalf("e2fsck:\n%.4000s", out)
	}
}

func (m image) debugfs(request string) string { return m.tool("debugfs", "-R", request, m.path) }

// expect checks that the answer to a request has each text, spaces aside.
func (m image) expect(request string, texts ...string) {
	m.t.Helper()
	out := strings.Join(strings.Fields(m.debugfs(request)), " ")
	for _, text := range texts {
		if !strings.Contains(out, text) {
			m.t.Errorf("%s lacks %q:\n%.2000s", request, text, out)
		}
	}
}

func (m image) names(dir string) string {
	var names []string
	for line := range strings.Lines(m.debugfs("ls -p " + dir)) {
		if fields := strings.Split(line, "/"); len(fields) > 5 && fields[5] != "." && fields[5] != ".." {
			names = append(names, fields[5])
		}
	}
	return strings.Join(names, " ")
}

func (m image) sizes() (apparent, allocated int64) {
	info, err := os.Stat(m.path)
	if err != nil {
		m.t.Fatal(err)
	}
	return info.Size(), info.Sys().(*syscall.Stat_t).Blocks * 512
}

func TestMetadata(t *testing.T) {
	const capability = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xe8\x03\x00\x00" +
		"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	long := strings.Repeat("long/", 800)
	m := newImage(t, ext4.Options{Label: "root"})
	m.add(tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: 0o711})
	m.add(tar.Header{Name: "usr/bin/ping", Mode: 0o4755, Uid: 100000, Gid: 70000, ModTime: time.Unix(5e9, 123456789),
		PAXRecords: map[string]string{
			"SCHILY.xattr.security.capability":  capability,
			"SCHILY.xattr.com.apple.provenance": "x",
		}})
	m.add(tar.Header{Name: "notes", PAXRecords: map[string]string{
		"SCHILY.xattr.user.long":               strings.Repeat("v", 3000),
		"SCHILY.xattr.user.empty":              "",
		"SCHILY.xattr.system.posix_acl_access": acl,
	}})
	m.add(tar.Header{Name: "other/ping", Typeflag: tar.TypeLink, Linkname: "./usr/bin/ping"})
	m.add(tar.Header{Name: "short", Typeflag: tar.TypeSymlink, Linkname: long[:59]})
	m.add(tar.Header{Name: "sixty", Typeflag: tar.TypeSymlink, Linkname: long[:60]})
	m.add(tar.Header{Name: "long", Typeflag: tar.TypeSymlink, Linkname: long})
	m.add(tar.Header{Name: "dev/null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3})
	m.add(tar.Header{Name: "dev/nvme", Typeflag: tar.TypeBlock, Devmajor: 259, Devminor: 70000})
	m.add(tar.Header{Name: "dev/pipe", Typeflag: tar.TypeFifo})
	m.finish()

	m.expect("stats -h", "volume name: root", "has_journal", "state: clean")
	m.expect("stat /", "Mode: 0711")
	m.expect("stat /usr/bin", "Type: directory Mode: 0755", "User: 0")
	m.expect("stat /other/ping", "Mode: 04755", "User: 100000 Group: 70000", "Links: 2",
		"mtime: 0x2a05f200:1d6f3455", "security.capability (20) = 01 00 00 02 00 20")
	m.expect("ea_list /notes", "user.long (3000)", "user.empty (0)", "system.posix_acl_access")
	m.expect("stat /short", long[:59])
	m.expect("cat /sixty", long[:60])
	m.expect("cat /long", long)
	m.expect("stat /dev/null", "character special", "01:03")
	m.expect("stat /dev/nvme", "block special", "259:70000")
	m.expect("stat /dev/pipe", "FIFO")
}

func TestLayers(t *testing.T) {
	m := newImage(t, ext4.Options{ReadOnly: true})
	m.file("usr/lib/old", "old")
	m.add(tar.Header{Name: "lib", Typeflag: tar.TypeSymlink, Linkname: "../../usr/lib"})
	m.file("first", "linked")
	m.add(tar.Header{Name: "second", Typeflag: tar.TypeLink, Linkname: "first"})
	m.file("opt/a/old", "old")
	m.file("opt/old", "old")
	m.file("secret", strings.Repeat("hunter2!", 1000))
	m.BeginLayer()
	m.file("lib/new", "new")
	m.file("opt/a/new", "new")
	m.file("../../escape", "inside")
	m.RemoveChildren("opt")
	for _, name := range []string{"first", "secret", "lib/old", "escape", "no/such", "second/below"} {
		m.Remove(name)
	}
	m.finish()

	for dir, want := range map[string]string{
		"/":        "escape lib lost+found opt second usr",
		"/opt":     "a",
		"/opt/a":   "new",
		"/usr/lib": "new",
	} {
		if got := m.names(dir); got != want {
			t.Errorf("%s holds %q, want %q", dir, got, want)
		}
	}
	m.expect("cat /second", "linked")
	if disk, err := os.ReadFile(m.path); err != nil || bytes.Contains(disk, []byte("hunter2")) {
		t.Errorf("a removed file's content is still on the disk (%v)", err)
	}
}

func TestHugeFolders(t *testing.T) {
	m := newImage(t, ext4.Options{})
	for i := range 66000 {
		m.add(tar.Header{Name: fmt.Sprintf("dirs/é%d", i), Typeflag: tar.TypeDir})
	}
	for i := range 9000 { // more leaves than one level of index holds
		m.add(tar.Header{Name: fmt.Sprintf("files/%0255d", i)})
	}
	m.finish()
	m.expect("stat /dirs", "Links: 1 ")
	m.expect("htree /files", "Indirect levels: 1")
	if got := len(strings.Fields(m.names("/files"))); got != 9000 {
		t.Errorf("the folder holds %d names, want 9000", got)
	}
}

type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestHugeFiles(t *testing.T) {
	// Stripes of data and holes cross a group's header and need a tree of depth 2.
	const stripe, stripes = 128 << 10, 1400
	striped := make([]byte, 2*stripe*stripes)
	random := rand.NewChaCha8([32]byte{})
	for i := range stripes {
		_, _ = random.Read(striped[2*i*stripe:][:stripe])
	}
	m := newImage(t, ext4.Options{})
	err := errors.Join(
		m.Add(&tar.Header{Name: "striped", Size: int64(len(striped))}, bytes.NewReader(striped)),
		m.Add(&tar.Header{Name: "sparse", Size: 5<<30 + 3},
			io.MultiReader(io.LimitReader(zeroReader{}, 5<<30), strings.NewReader("end"))),
	)
	if err != nil {
		t.Fatal(err)
	}
	m.finish()
	m.expect("stat /sparse", "Size: 5368709123", "Blockcount: 8 ", "(1310720)")
	m.expect("ex /striped", "0/ 2")
	if m.debugfs("cat /striped") != string(striped) {
		t.Error("the striped file reads back differently")
	}
}

func TestSizes(t *testing.T) {
	for _, c := range []struct {
		opts ext4.Options
		want int64
	}{
		{ext4.Options{ReadOnly: true}, 3 << 20},
		{ext4.Options{}, 99 << 20},
		{ext4.Options{MinSize: 128<<20 + 1}, 129 << 20},
		{ext4.Options{MinSize: 64 << 30}, 64 << 30},
	} {
		m := newImage(t, c.opts)
		m.finish()
		if apparent, allocated := m.sizes(); apparent != c.want || allocated > 1<<20 {
			t.Errorf("%+v: %d bytes of which %d allocated, want %d and under 1 MiB",
				c.opts, apparent, allocated, c.want)
		}
	}
}

func TestBadEntriesAreRefused(t *testing.T) {
	m := newImage(t, ext4.Options{})
	m.file("file", "")
	m.add(tar.Header{Name: "loop", Typeflag: tar.TypeSymlink, Linkname: "loop"})
	for _, c := range []struct {
		header tar.Header
		want   api.Code
	}{
		{tar.Header{Name: "/"}, api.CodeInvalidArgument},
		{tar.Header{Name: "file/below"}, api.CodeInvalidArgument},
		{tar.Header{Name: "loop/below"}, api.CodeInvalidArgument},
		{tar.Header{Name: strings.Repeat("n", 256)}, api.CodeInvalidArgument},
		{tar.Header{Name: strings.Repeat("d/", 3000)}, api.CodeLimitExceeded},
		{tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "missing"}, api.CodeInvalidArgument},
		{tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "/"}, api.CodeInvalidArgument},
		{tar.Header{Name: "a", Typeflag: tar.TypeSymlink}, api.CodeInvalidArgument},
		{tar.Header{Name: "a", Uid: -1}, api.CodeInvalidArgument},
		{tar.Header{Name: "a", Size: 1 << 60}, api.CodeLimitExceeded},
		{
			tar.Header{Name: "a", PAXRecords: map[string]string{"SCHILY.xattr.user.big": strings.Repeat("v", 5000)}},
			api.CodeLimitExceeded,
		},
	} {
		if err := m.Add(&c.header, nil); !errdefs.Is(err, c.want) {
			t.Errorf("%.60q: got %v, want %s", c.header.Name, err, c.want)
		}
	}
	err := m.Add(&tar.Header{Name: "a", Size: 10}, strings.NewReader("short"))
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("short content: got %v", err)
	}
	m.finish()
}

// FuzzAdd checks that whatever Add accepts, and in spite of what it refuses, the
// file system is sound.
func FuzzAdd(f *testing.F) {
	f.Add("a/b", "a", "user.x", byte(tar.TypeSymlink), int64(0o644))
	f.Add("a", "../a/b", "trusted.é", byte(tar.TypeLink), int64(-1))
	f.Fuzz(func(t *testing.T, name, link, attr string, kind byte, number int64) {
		m := newImage(t, ext4.Options{ReadOnly: true})
		m.file("a/b", "content")
		header := tar.Header{
			Name: name, Linkname: link, Typeflag: kind, Mode: number, Devminor: number, ModTime: time.Unix(number, 0),
			PAXRecords: map[string]string{"SCHILY.xattr." + attr: link},
		}
		if err := m.Add(&header, nil); errdefs.Is(err, api.CodeInternal) {
			t.Errorf("unclassified refusal: %v", err)
		}
		m.finish()
	})
}
