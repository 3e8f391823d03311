package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func relayed(newRelay func(io.Writer) *Relay, stream []byte, name string) ([]byte, error) {
	var out bytes.Buffer
	relay := newRelay(&out)
	if err := relay.Add(bytes.NewReader(stream), name); err != nil {
		return nil, err
	}
	_, err := relay.Close()
	return out.Bytes(), err
}

func repacked(t testing.TB, ordinary []byte) ([]byte, error) {
	spool, err := os.Create(filepath.Join(t.TempDir(), "spool"))
	check(t, err)
	defer spool.Close()
	read, err := ReadTar(bytes.NewReader(ordinary), spool)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	_, err = read.Pack(&out)
	return out.Bytes(), err
}

// shell runs a script in dir, and returns its output.
func shell(t *testing.T, dir string, input []byte, script string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	check(t, err)
	return output
}

func TestRelayedTreesStayTheSame(t *testing.T) {
	source := t.TempDir()
	shell(t, source, nil, `mkdir d d.x; echo 1 > d/f; touch ./-x "$(printf '%0200d')"; ln -s /etc l; `+
		`dd if=/dev/urandom of=sparse bs=4096 seek=200 count=100`)
	want := describe(t, source)

	stream, err := relayed(NewRelay, pack(t, Source{Path: source}), "")
	check(t, err)
	landing, _, err := Unpack(bytes.NewReader(stream), Target{Path: t.TempDir() + "/copy", KeepsAllLinks: true})
	check(t, err)
	if got := describe(t, landing); !maps.Equal(got, want) {
		t.Errorf("through Unpack: got %v, want %v", got, want)
	}

	ordinary, err := relayed(NewTarRelay, pack(t, Source{Path: source, PlainTar: true}), "copy")
	check(t, err)
	extracted := t.TempDir()
	shell(t, extracted, ordinary, "tar -xpf -")
	if got := describe(t, extracted+"/copy"); !maps.Equal(got, want) {
		t.Errorf("through tar: got %v, want %v", got, want)
	}
}

// tarOf makes a tar of folders ("d/"), links ("l>target") and empty files.
func tarOf(t failer, entries string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for entry := range strings.FieldsSeq(entries) {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: entry, Mode: 0o755}
		if name, target, isLink := strings.Cut(entry, ">"); isLink {
			header = &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
		} else if name, isFolder := strings.CutSuffix(entry, "/"); isFolder {
			header = &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}
		}
		check(t, w.WriteHeader(header))
	}
	check(t, w.Close())
	return out.Bytes()
}

var escapingStreams = []string{"", "x", ".>/etc", ". f", "./ ../f", "./ /f", "./ l>/etc l/f", "./ l>/etc l/ l/f"}

func TestARelayRefusesStreamsThatEscape(t *testing.T) {
	for _, entries := range escapingStreams {
		if _, err := relayed(NewTarRelay, tarOf(t, entries), "copy"); !errdefs.Is(err, api.CodeCorrupt) {
			t.Errorf("%q: got %v", entries, err)
		}
	}
}

func FuzzRelay(f *testing.F) {
	for _, entries := range append(escapingStreams, "./ d/ d/f l>d") {
		f.Add(tarOf(f, entries))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		ordinary, err := relayed(NewTarRelay, stream, "copy")
		if err != nil {
			return
		}
		types := map[string]byte{".": tar.TypeDir}
		for in := tar.NewReader(bytes.NewReader(ordinary)); ; {
			entry, err := in.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			check(t, err)
			name := path.Clean(entry.Name)
			isInside := name == "copy" || strings.HasPrefix(name, "copy/")
			if !isInside || types[name] != 0 || types[path.Dir(name)] != tar.TypeDir {
				t.Fatalf("%q was passed on", entry.Name)
			}
			types[name] = entry.Typeflag
		}
	})
}

func TestAnOrdinaryTarIsReadInAnyOrder(t *testing.T) {
	ordinary := shell(t, t.TempDir(), nil, "mkdir -p a/b c; echo 1 > a/b/f; echo old > c/g; ln a/b/f hard; mkfifo p; "+
		"tar -cf t ./a/b/f c/g hard p; echo new > c/g; tar -rf t c; cat t")
	stream, err := repacked(t, ordinary)
	check(t, err)
	landing, report, err := Unpack(bytes.NewReader(stream), Target{Path: t.TempDir()})
	check(t, err)
	if got := string(shell(t, landing, nil, "cat a/b/f hard c/g")); got != "1\n1\nnew\n" || report.Files != 3 {
		t.Errorf("got %q in %d files", got, report.Files)
	}
}

func TestBadTarsAreRefused(t *testing.T) {
	for what, input := range map[string][]byte{
		"nothing":        nil,
		"text":           bytes.Repeat([]byte("text"), 500),
		"no end":         tarOf(t, "f")[:512],
		"a parent":       tarOf(t, "a/../../f"),
		"below a link":   tarOf(t, "l>/etc l/f"),
		"a link, later":  tarOf(t, "l/f l>/etc"),
		"the top a link": tarOf(t, ".>/etc"),
	} {
		if _, err := repacked(t, input); !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func FuzzReadTar(f *testing.F) {
	f.Add(tarOf(f, "b/c/f /a l>b"))
	f.Fuzz(func(t *testing.T, ordinary []byte) {
		stream, err := repacked(t, ordinary)
		if err != nil {
			return
		}
		if _, err := relayed(NewRelay, stream, ""); errdefs.Is(err, api.CodeCorrupt) {
			t.Fatalf("the stream is malformed: %v", err)
		}
	})
}
