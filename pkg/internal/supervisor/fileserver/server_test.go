package fileserver

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	secret    = "canary"
	readWrite = remotefs.ForReading | remotefs.ForWriting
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

// layOut fills a new folder in base with "outside" and a folder to mount, in
// which everything hidden, and a visible hard link, holds the secret.
func layOut(t failer, base string) vm.Mount {
	top, err := os.MkdirTemp(base, "")
	check(t, err)
	top, err = filepath.EvalSymlinks(top)
	check(t, err)
	const files = "outside/f m/.env m/a/.ENV m/conf/key m/vault/f m/cafe\u0301 m/f m/a/f m/conf/f"
	for _, name := range strings.Fields(files) {
		content := secret
		if strings.HasPrefix(name, "m/") && strings.HasSuffix(name, "/f") && name != "m/vault/f" {
			content = "public"
		}
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(top, name), []byte(content), 0o644))
	}
	check(t, os.Symlink("../outside", top+"/m/exit"))
	check(t, os.Symlink(".env", top+"/m/soft"))
	check(t, os.Link(top+"/m/vault/f", top+"/m/hard"))
	check(t, unix.Mkfifo(top+"/m/pipe", 0o644))
	return vm.Mount{Host: top + "/m", Hide: []string{".env", "conf/key", "vault/", "caf\u00e9"}}
}

// optionsFor keeps Mirage's own state beside the mounted folder.
func optionsFor(t failer, mount vm.Mount) Options {
	state := mount.Host + ".state"
	check(t, os.MkdirAll(state, 0o700))
	return Options{LockDir: state, Ledger: credential.Ledger(state), Refusals: vmlog.NewWriter(state, vmlog.Mounts)}
}

// serve returns the guest's end of a served mount, and how to end it.
func serve(t failer, mount vm.Mount) (ask func(remotefs.Request) remotefs.Reply, stop func()) {
	server, err := New(mount, optionsFor(t, mount))
	check(t, err)
	guest, host := net.Pipe()
	ended := make(chan struct{})
	go func() {
		_ = server.Serve(context.Background(), host)
		server.Close()
		close(ended)
	}()
	conn := remotefs.NewConn(guest)
	return func(q remotefs.Request) remotefs.Reply {
			t.Helper()
			reply, err := conn.Call(q)
			check(t, err)
			return reply
		}, func() {
			_ = guest.Close()
			<-ended
		}
}

// fingerprint describes everything under top, a line each.
func fingerprint(t failer, top string) string {
	var all strings.Builder
	check(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, _ = os.ReadFile(path)
		}
		fmt.Fprintln(&all, path, info.Mode(), info.ModTime(), string(content))
		return nil
	}))
	return all.String()
}

func requests() *rapid.Generator[remotefs.Request] {
	const names = "f a b conf CONF key .env .Env .e\u200cnv vault exit soft hard pipe outside .. . CAF\u00c9"
	name := rapid.SampledFrom(strings.Fields(names))
	path := rapid.Map(rapid.SliceOfN(name, 0, 2), func(names []string) string { return strings.Join(names, "/") })
	return rapid.Custom(func(t *rapid.T) remotefs.Request {
		return remotefs.Request{
			Op: rapid.SampledFrom([]remotefs.Op{
				remotefs.Open, remotefs.Rename, remotefs.Op(rapid.IntRange(0, 19).Draw(t, "any")),
			}).Draw(t, "op"),
			Path:   path.Draw(t, "path"),
			Data:   []byte(path.Draw(t, "data")),
			Handle: rapid.SampledFrom([]uint64{0, 0, 0, 1, 2}).Draw(t, "handle"),
			Flags:  rapid.Uint32Range(0, 63).Draw(t, "flags"),
			Mode:   0o6777,
		}
	})
}

func TestNoRequestsReachWhatIsHiddenOrOutside(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		mount := layOut(t, base)
		top := filepath.Dir(mount.Host)
		outside := fingerprint(t, top+"/outside")
		vault := fingerprint(t, mount.Host+"/vault")
		ask, stop := serve(t, mount)
		defer stop()
		for _, q := range rapid.SliceOfN(requests(), 20, 60).Draw(t, "requests") {
			if handle := ask(q).Handle; handle != 0 {
				data := ask(remotefs.Request{Op: remotefs.Read, Handle: handle, Size: 99}).Data
				if bytes.Contains(data, []byte(secret)) {
					t.Fatalf("%+v opened the secret", q)
				}
			}
		}
		if fingerprint(t, top+"/outside") != outside || fingerprint(t, mount.Host+"/vault") != vault {
			t.Fatal("something hidden or outside has changed")
		}
		for line := range strings.Lines(fingerprint(t, mount.Host)) {
			if strings.ContainsAny(strings.Fields(line)[1], "ugD") {
				t.Fatalf("the guest made %s", line)
			}
		}
	})
}

func TestNoRequestsChangeAReadOnlyMount(t *testing.T) {
	mount := layOut(t, t.TempDir())
	mount.ReadOnly = true
	before := fingerprint(t, mount.Host)
	rapid.Check(t, func(t *rapid.T) {
		ask, stop := serve(t, mount)
		defer stop()
		ask(remotefs.Request{Op: remotefs.Open, Path: "f", Flags: remotefs.ForReading})
		for _, q := range rapid.SliceOfN(requests(), 10, 30).Draw(t, "requests") {
			ask(q)
		}
		if after := fingerprint(t, mount.Host); after != before {
			t.Fatalf("%s became\n%s", before, after)
		}
	})
}

func TestAnswers(t *testing.T) {
	ask, stop := serve(t, layOut(t, t.TempDir()))
	defer stop()
	for _, c := range []struct {
		op         remotefs.Op
		path, data string
		flags      uint32
		want       unix.Errno
	}{
		{remotefs.Open, "f", "", readWrite, 0},
		{remotefs.Stat, "a/.ENV", "", 0, unix.ENOENT},
		{remotefs.Stat, "cafe\u0301", "", 0, unix.ENOENT},
		{remotefs.Stat, "vault/f", "", 0, unix.ENOENT},
		{remotefs.Stat, "../outside/f", "", 0, unix.EINVAL},
		{remotefs.Stat, "/etc", "", 0, unix.EINVAL},
		{remotefs.Stat, "exit/f", "", 0, unix.ENOTDIR},
		{remotefs.Open, "soft", "", readWrite, unix.ESTALE},
		{remotefs.Open, "pipe", "", readWrite, unix.ESTALE},
		{remotefs.Open, "hard", "", remotefs.ForReading, unix.EACCES},
		{remotefs.SetSize, "hard", "", 0, unix.EACCES},
		{remotefs.Open, "a/.env", "", readWrite | remotefs.Create, unix.EACCES},
		{remotefs.Link, "b", ".env", 0, unix.ENOENT},
		{remotefs.Link, "b", "hard", 0, unix.EACCES},
		{remotefs.Link, "twin", "f", 0, 0},
		{remotefs.Open, "twin", "", readWrite, 0},
		{remotefs.Rename, "f", ".env", 0, unix.EACCES},
		{remotefs.Rename, "conf", "b", 0, unix.EACCES},
		{remotefs.Rename, "a", "b", 0, 0},
		{remotefs.Stat, "b/.ENV", "", 0, unix.ENOENT},
		{remotefs.Unlink, "conf/f", "", 0, 0},
		{remotefs.Rmdir, "conf", "", 0, unix.ENOTEMPTY},
	} {
		var want uint32
		if c.want != 0 {
			want = linuxErrno(c.want)
		}
		request := remotefs.Request{Op: c.op, Path: c.path, Data: []byte(c.data), Flags: c.flags}
		if got := ask(request).Errno; got != want {
			t.Errorf("operation %d on %s %s: got %v, want %v", c.op, c.path, c.data, unix.Errno(got), c.want)
		}
	}
	entries, err := ask(remotefs.Request{Op: remotefs.List}).Entries()
	check(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	if got := strings.Join(names, " "); got != "b conf exit f hard pipe soft twin" {
		t.Errorf("listed %s", got)
	}
}

func TestAHardLinkMadeLaterIsRefusedToo(t *testing.T) {
	mount := layOut(t, t.TempDir())
	ask, stop := serve(t, mount)
	defer stop()
	ask(remotefs.Request{Op: remotefs.Open, Path: "hard"})
	check(t, os.Link(mount.Host+"/.env", mount.Host+"/later"))
	if got := ask(remotefs.Request{Op: remotefs.Open, Path: "later"}).Errno; got != linuxErrno(unix.EACCES) {
		t.Errorf("got %v", unix.Errno(got))
	}
}

func TestAGlobMayBeAWholePath(t *testing.T) {
	mount := layOut(t, t.TempDir())
	mount.Guest, mount.Hide = "/work", []string{"/work/.env", mount.Host + "/conf/key"}
	ask, stop := serve(t, mount)
	defer stop()
	for _, path := range []string{".env", "conf/key"} {
		if got := ask(remotefs.Request{Op: remotefs.Stat, Path: path}).Errno; got != linuxErrno(unix.ENOENT) {
			t.Errorf("%s: got %v", path, unix.Errno(got))
		}
	}
}

func TestAHiddenLinkHidesItsTarget(t *testing.T) {
	mount := layOut(t, t.TempDir())
	mount.Hide = []string{"settings"}
	check(t, os.Symlink("conf/key", mount.Host+"/settings"))
	ask, stop := serve(t, mount)
	defer stop()
	for path, want := range map[string]uint32{"conf/key": linuxErrno(unix.ENOENT), "conf/f": 0} {
		if got := ask(remotefs.Request{Op: remotefs.Stat, Path: path}).Errno; got != want {
			t.Errorf("%s: got %v", path, unix.Errno(got))
		}
	}
}

func TestWritingTakesSetuidOff(t *testing.T) {
	mount := layOut(t, t.TempDir())
	check(t, os.Chmod(mount.Host+"/f", fs.ModeSetuid|0o755))
	ask, stop := serve(t, mount)
	defer stop()
	opened := ask(remotefs.Request{Op: remotefs.Open, Path: "f", Flags: remotefs.ForWriting})
	if got := opened.Attr.Mode; got != unix.S_IFREG|0o755 {
		t.Errorf("got mode %o", got)
	}
}

func TestOpenFilesAreLimited(t *testing.T) {
	ask, stop := serve(t, layOut(t, t.TempDir()))
	defer stop()
	for range maxHandles {
		ask(remotefs.Request{Op: remotefs.Open, Path: "f"})
	}
	if got := ask(remotefs.Request{Op: remotefs.Open, Path: "f"}).Errno; got != linuxErrno(unix.EMFILE) {
		t.Errorf("got %v", unix.Errno(got))
	}
}

func TestALinkInPlaceOfTheFolderIsRefused(t *testing.T) {
	mount := layOut(t, t.TempDir())
	mount.Host += "/exit"
	if _, err := New(mount, optionsFor(t, mount)); !errdefs.Is(err, api.CodeDenied) {
		t.Errorf("got %v", err)
	}
}

// duplex reads from one place and writes to another.
type duplex struct {
	io.Reader
	io.Writer
}

func FuzzServe(f *testing.F) {
	var seed bytes.Buffer
	for _, q := range []remotefs.Request{
		{Op: remotefs.Open, Path: "f"},
		{Op: remotefs.Read, Handle: 1, Size: 1 << 31},
		{Op: remotefs.List, Path: "a"},
	} {
		_, _ = remotefs.NewConn(duplex{strings.NewReader(""), &seed}).Call(q)
	}
	f.Add(seed.Bytes())
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	mount := layOut(f, f.TempDir())
	mount.ReadOnly = true
	f.Fuzz(func(t *testing.T, stream []byte) {
		server, err := New(mount, optionsFor(t, mount))
		check(t, err)
		defer server.Close()
		var replies bytes.Buffer
		_ = server.Serve(t.Context(), duplex{bytes.NewReader(stream), &replies})
		if bytes.Contains(replies.Bytes(), []byte(secret)) {
			t.Error("the secret was sent")
		}
	})
}
