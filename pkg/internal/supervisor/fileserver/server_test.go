package fileserver

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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
	a := connect(t, mount)
	return func(q remotefs.Request) remotefs.Reply { return a.send(q) }, a.stop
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
		attributes := make([]byte, 256)
		n, _ := unix.Llistxattr(path, attributes)
		fmt.Fprintf(&all, "%s %v %v %q %q\n", path, info.Mode(), info.ModTime(), content, attributes[:max(n, 0)])
		return nil
	}))
	return all.String()
}

func requests() *rapid.Generator[remotefs.Request] {
	const names = "f a b conf CONF key .env .Env .e\u200cnv vault exit soft hard pipe outside .. . CAF\u00c9"
	name := rapid.SampledFrom(strings.Fields(names))
	path := rapid.Map(rapid.SliceOfN(name, 0, 2), func(names []string) string { return strings.Join(names, "/") })
	anyOp := rapid.Uint32Range(0, uint32(remotefs.ListNames)+1)
	return rapid.Custom(func(t *rapid.T) remotefs.Request {
		q := remotefs.Request{
			Op: rapid.SampledFrom([]remotefs.Op{
				remotefs.Op(anyOp.Draw(t, "any")), remotefs.Op(anyOp.Draw(t, "any")),
				remotefs.Open, remotefs.Rename, remotefs.Write, remotefs.Keep,
			}).Draw(t, "op"),
			Tag:      rapid.SampledFrom([]uint32{1, 1, 1, 0}).Draw(t, "tag"),
			Path:     path.Draw(t, "path"),
			Data:     []byte(rapid.OneOf(path, rapid.Just("user.a\x00b")).Draw(t, "data")),
			Handle:   rapid.SampledFrom([]uint64{0, 0, 0, 0, 0, 1, 2}).Draw(t, "handle"),
			Flags:    rapid.Uint32Range(0, 2*remotefs.DespiteFolderMode-1).Draw(t, "flags"),
			Mode:     rapid.SampledFrom([]uint32{0o6777, 0, 0o444}).Draw(t, "mode"),
			Inode:    rapid.Uint64Range(0, 3).Draw(t, "inode"),
			Nameless: rapid.IntRange(0, 7).Draw(t, "names") == 7,
			Locker:   rapid.Uint64Range(0, 1).Draw(t, "locker"),
			Owner:    remotefs.Owner{IsSet: true},
			Size:     99,
			Length:   1,
		}
		if q.Op == remotefs.AwaitChanges {
			q.Op = remotefs.CheckAll // The other may never be answered.
		}
		return q
	})
}

// play sends random requests, and shows each reply to look. It reads each file that a request
// was about. A request's Inode is drawn as a choice: none, that of its path, that of the last
// reply, or that of the last request. The guest can guess even those that it is not told.
func (a *agent) play(t *rapid.T, look func(remotefs.Request, remotefs.Reply)) {
	var answered, asked uint64
	for _, q := range rapid.SliceOfN(requests(), 20, 40).Draw(t, "requests") {
		if a.server.onlyFile != "" && len(q.Path) > 3 {
			q.Path = ""
		}
		var stat unix.Stat_t
		_ = unix.Lstat(filepath.Join(a.server.hostPath(a.server.onlyFile), q.Path), &stat)
		q.Inode = []uint64{stat.Ino, 0, answered, asked}[q.Inode]
		reply := a.send(q)
		look(q, reply)
		answered, asked = reply.Attr.Inode, q.Inode
		read := remotefs.Request{
			Op: remotefs.Read, Tag: q.Tag, Path: q.Path, Inode: q.Inode, Handle: reply.Handle, Size: 99,
		}
		look(read, a.send(read))
	}
}

// namesIn returns the last names of what a reply lists or reports.
func namesIn(q remotefs.Request, reply remotefs.Reply) (names []string) {
	if q.Op == remotefs.List || q.Op == remotefs.ListNames {
		entries, _ := reply.Entries()
		for _, entry := range entries {
			names = append(names, entry.Name)
		}
	}
	if q.Op == remotefs.CheckAll || q.Op == remotefs.CheckFolder {
		changes, _ := reply.Changes()
		for _, change := range changes {
			names = append(names, change.Path[strings.LastIndex(change.Path, "/")+1:])
		}
	}
	return names
}

// newLayout is layOut for a folder that the guest may close to its owner.
func newLayout(t *rapid.T, base string) vm.Mount {
	mount := layOut(t, base)
	t.Cleanup(func() { reopen(mount.Host) })
	return mount
}

func reopen(top string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		if entry.IsDir() {
			_ = os.Chmod(path, 0o755)
		}
		return nil
	})
}

func TestNoRequestsReachWhatIsHiddenOrOutside(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		mount := newLayout(t, base)
		if rapid.Bool().Draw(t, "as a credential") {
			mount.Hide = mount.Hide[1:]
			mount.Credentials = []string{".env"}
		}
		top := filepath.Dir(mount.Host)
		outside := fingerprint(t, top+"/outside")
		vault := fingerprint(t, mount.Host+"/vault")
		a := connect(t, mount)
		defer a.stop()
		a.play(t, func(q remotefs.Request, reply remotefs.Reply) {
			if bytes.Contains(reply.Data, []byte(secret)) || slices.Contains(namesIn(q, reply), "vault") {
				t.Fatalf("%+v gave %q", q, reply.Data)
			}
			// This raises events.
			_ = os.Rename(mount.Host+"/vault", top+"/vault")
			_ = os.Rename(top+"/vault", mount.Host+"/vault")
		})
		reopen(mount.Host)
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
		a := connect(t, mount)
		defer a.stop()
		a.send(remotefs.Request{Op: remotefs.Open, Path: "f", Flags: remotefs.ForReading})
		a.play(t, func(remotefs.Request, remotefs.Reply) {})
		if after := fingerprint(t, mount.Host); after != before {
			t.Fatalf("%s became\n%s", before, after)
		}
	})
}

func TestNoRequestsChangeAReadOnlyPath(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		mount := newLayout(t, base)
		mount.Hide = nil
		describe := func() string { return fingerprint(t, mount.Host+"/conf") + fingerprint(t, mount.Host+"/a/f") }
		before := describe()
		a := connect(t, mount, "Conf", "A/F")
		defer a.stop()
		a.play(t, func(remotefs.Request, remotefs.Reply) {})
		check(t, errors.Join(os.Chmod(mount.Host, 0o755), os.Chmod(mount.Host+"/a", 0o755)))
		if after := describe(); after != before {
			t.Fatalf("%s became\n%s", before, after)
		}
	})
}

func TestNoRequestsReachBesideASingleFile(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		mount := layOut(t, base)
		folder := mount.Host
		mount.IsFile = true
		// The second is another name of a hidden file.
		mount.Host += rapid.SampledFrom([]string{"/f", "/hard"}).Draw(t, "file")
		a := connect(t, mount)
		defer a.stop()
		describe := func() []string {
			return slices.DeleteFunc(strings.Split(fingerprint(t, folder), base), func(line string) bool {
				return strings.HasPrefix(base+line, folder+"/f ") || strings.Contains(line, ".state")
			})
		}
		before := describe()
		a.play(t, func(q remotefs.Request, reply remotefs.Reply) {
			if bytes.Contains(reply.Data, []byte(secret)) || strings.Join(namesIn(q, reply), "") != "" {
				t.Fatalf("%+v gave %q", q, reply.Data)
			}
		})
		if after := describe(); !slices.Equal(after, before) {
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
		conn := remotefs.NewConn(duplex{strings.NewReader(""), &seed})
		check(f, errors.Join(conn.Ask(q), conn.Flush()))
	}
	for op := remotefs.Stat; op <= remotefs.ListNames; op++ {
		for _, path := range []string{"", "f", "hard"} {
			q := remotefs.Request{Op: op, Tag: 1, Path: path, Data: []byte("a/f"), Flags: readWrite, Size: 99}
			conn := remotefs.NewConn(duplex{strings.NewReader(""), &seed})
			check(f, errors.Join(conn.Ask(q), conn.Flush()))
		}
	}
	f.Add(seed.Bytes())
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	mount := layOut(f, f.TempDir())
	mount.ReadOnly = true // Otherwise an Allocate would fill the disk.
	f.Fuzz(func(t *testing.T, stream []byte) {
		server, err := New(mount, optionsFor(t, mount))
		check(t, err)
		var replies bytes.Buffer
		_ = server.Serve(t.Context(), duplex{bytes.NewReader(stream), &replies})
		server.Close()
		if bytes.Contains(replies.Bytes(), []byte(secret)) {
			t.Error("the secret was sent")
		}
	})
}
