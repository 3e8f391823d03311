package buildfiles

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
)

// tarOf takes the names of a tree, and "name=>original" for a hard link. All belongs to 3:4.
func tarOf(t testing.TB, lines ...string) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, line := range lines {
		header := tar.Header{Typeflag: tar.TypeDir, Name: line, Mode: 0o755, Uid: 3, Gid: 4, ModTime: longAgo}
		content := ""
		if name, original, ok := strings.Cut(line, "=>"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, original
		} else if name, target, ok := strings.Cut(line, "->"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if strings.Contains(line, "=") {
			header.Name, content, _ = strings.Cut(line, "=")
			header.Typeflag, header.Mode, header.Size = tar.TypeReg, 0o644, int64(len(content))
			header.PAXRecords = map[string]string{
				"SCHILY.xattr.security.capability":  netRaw,
				"SCHILY.xattr.com.apple.provenance": "x",
			}
		}
		must(t, w.WriteHeader(&header))
		_, err := io.WriteString(w, content)
		must(t, err)
	}
	must(t, w.Close())
	return archive.Bytes()
}

func compress(t testing.TB, format string, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	var w io.WriteCloser
	var err error
	switch format {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "xz":
		w, err = xz.NewWriter(&out)
	case "zstd":
		w, err = zstd.NewWriter(&out)
	case "bzip2":
		command := exec.CommandContext(t.Context(), "bzip2")
		command.Stdin = bytes.NewReader(data)
		data, err = command.Output()
		must(t, err)
		return data
	default:
		return data
	}
	must(t, err)
	_, err = w.Write(data)
	must(t, err)
	must(t, w.Close())
	return out.Bytes()
}

// contextWith returns a context with one file, named "in".
func contextWith(t testing.TB, content []byte) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "in"), content, 0o644))
	return dir
}

func TestEachFormatIsUnpacked(t *testing.T) {
	guest := agenttest.Start(t)
	archive := tarOf(t, "./", "./d/", "./d/a=a", "./b=>./d/a", "/implied/c->/x")
	for _, format := range []string{"plain", "gzip", "bzip2", "xz", "zstd"} {
		root := t.TempDir()
		must(t, upload(t, guest, contextWith(t, compress(t, format, archive)), root, copyOf("--unpack in /x")))
		wantTree(t, root, tree{"x/d/ 3:4", "x/d/a=a 3:4", "x/b=a 3:4", "x/implied/c->/x 3:4"})
		if lstat(t, root, "x/b").Nlink != 2 || lstat(t, root, "x/d").Mtim.Sec != longAgo.Unix() ||
			capabilityOf(root+"/x/b") != netRaw {
			t.Errorf("%s: the hard link, the time or the capability is lost", format)
		}
	}
}

func TestWhatIsNotUnpacked(t *testing.T) {
	guest, archive := agenttest.Start(t), tarOf(t, "a=a")
	for _, c := range []struct {
		step    string
		content []byte
	}{
		{"in /", archive},
		{"--unpack . /", archive},
		{"--unpack in /", nil},
		{"--unpack in /", compress(t, "gzip", []byte("text"))},
		{"--unpack in /", []byte("\x1f\x8b and no more of gzip")},
	} {
		root := t.TempDir()
		must(t, upload(t, guest, contextWith(t, c.content), root, copyOf(c.step)))
		if got := readTree(t, root); !slices.Equal(got, tree{"in=" + string(c.content)}) {
			t.Errorf("%s gave %.100q", c.step, got)
		}
	}
}

func TestUnpacking(t *testing.T) {
	guest := agenttest.Start(t)
	for name, c := range map[string]struct {
		members, before, want tree
		words                 string
	}{
		"chown":           {members: tree{"d/a=a"}, want: tree{"d/ 1:1", "d/a=a 1:1"}},
		"the later wins":  {members: tree{"a=1", "a=2", "a=>a"}, want: tree{"a=2 1:1"}},
		"file for folder": {members: tree{"d/", "d/e/", "d/e/a=a", "d=d"}, want: tree{"d=d 1:1"}},
		"folder for file": {members: tree{"d/", "d/a=a"}, before: tree{"d=d"}, want: tree{"d/ 1:1", "d/a=a 1:1"}},
		"link for folder": {
			members: tree{"d/", "d/a=a", "d->/e", "d/b=b"}, before: tree{"e/"},
			want: tree{"d->/e 1:1", "e/b=b 1:1"},
		},
		"links stay inside": {
			members: tree{"up->../../..", "up/a=a", "b=>up/a"},
			want:    tree{"up->../../.. 1:1", "a=a 1:1", "b=a 1:1"},
		},
		"name leads out":       {members: tree{"a/../../b=b"}, words: "leads out"},
		"hard link leads out":  {members: tree{"a=>../b"}, words: "leads out"},
		"hard link to nothing": {members: tree{"a=>/etc/passwd"}, words: "which the archive lacks"},
	} {
		t.Run(name, func(t *testing.T) {
			root := c.before.create(t)
			err := upload(t, guest, contextWith(t, tarOf(t, c.members...)), root, copyOf("--unpack --chown=1 in /"))
			if c.words != "" {
				wantError(t, err, api.CodeInvalidArgument, c.words)
				return
			}
			must(t, err)
			wantTree(t, root, c.want)
		})
	}
}

func TestDamagedArchives(t *testing.T) {
	guest := agenttest.Start(t)
	archive := tarOf(t, "a="+strings.Repeat("x", 1<<20))
	badSum := compress(t, "gzip", archive)
	badSum[len(badSum)-6]++
	for _, content := range [][]byte{archive[:1<<19], badSum} {
		err := upload(t, guest, contextWith(t, content), t.TempDir(), copyOf("--unpack in /"))
		wantError(t, err, api.CodeInvalidArgument, "is damaged")
	}
	// This header of zstd asks for a window of 2 GiB.
	err := upload(t, guest, contextWith(t, []byte("\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00")), t.TempDir(),
		copyOf("--unpack in /"))
	wantError(t, err, api.CodeLimitExceeded, "too much memory")
	padded := append(compress(t, "gzip", archive), make([]byte, 512)...)
	must(t, upload(t, guest, contextWith(t, padded), t.TempDir(), copyOf("--unpack in /")))
}
