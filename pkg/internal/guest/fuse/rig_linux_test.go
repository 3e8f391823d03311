package fuse

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/guest/openfiles"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// tester is the part of testing.T that rapid.T has too.
type tester interface {
	Helper()
	Fatal(args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a Mount between a fake kernel and a real file server.
type rig struct {
	*kernel
	t     *testing.T
	mount *Mount
	// dir is the host's folder, and state is where the server keeps its locks.
	dir, state string
	journal    *fileserver.Journal
	// cut is how the stream breaks next. The server of a broken stream is replaced.
	cut atomic.Pointer[cut]
	// replies is locked to keep the host's replies back.
	replies sync.Mutex
	// detach ends the present server, and waits for that.
	detach func()
	// clock is the time that the host gave a file last.
	clock time.Time
	// opened is guarded by the kernel's mutex, and holders by the mount's.
	opened  map[uint64]openfiles.Access
	holders []*fakeHolder
}

// cut breaks the stream at one of the host's reads, or else at a write, which loses replies.
type cut struct {
	skip    atomic.Int32
	atWrite bool
}

func newRig(t *testing.T) *rig {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	k, fd := newKernel(t)
	r := &rig{
		kernel:  k,
		t:       t,
		dir:     top + "/mounted",
		state:   top,
		journal: &fileserver.Journal{},
		clock:   time.Unix(1e9, 1),
		opened:  map[uint64]openfiles.Access{},
	}
	must(t, os.Mkdir(r.dir, 0o755))
	r.mount, err = newMount(Options{Dir: top + "/guest", CopyDir: top}, fd)
	must(t, err)
	r.locked(func(m *Mount) {
		m.opens.scan = r.scan
		m.locks.findHolder = r.findHolder
	})
	r.attach()
	t.Cleanup(r.close)
	must(t, k.call(opInit, k.root, encode(initIn{Major: 7, Minor: 37, Flags: ^uint32(0)}), nil))
	r.refresh()
	return r
}

func (r *rig) close() {
	r.mount.Close()
	r.detach()
	r.eventually("the device is closed", func(m *Mount) bool { return m.device.closed })
	_ = r.device.Close()
}

func (r *rig) locked(use func(*Mount)) {
	r.mount.mu.Lock()
	defer r.mount.mu.Unlock()
	use(r.mount)
}

// eventually calls isSo with the mount's mutex until it holds.
func (r *rig) eventually(what string, isSo func(*Mount) bool) {
	r.t.Helper()
	for limit := time.Now().Add(time.Minute); time.Now().Before(limit); time.Sleep(time.Millisecond) {
		var holds bool
		r.locked(func(m *Mount) { holds = isSo(m) })
		if holds {
			return
		}
	}
	r.t.Fatalf("it never came true that %s", what)
}

// attach does what a supervisor does: it serves one stream after another, until detach.
func (r *rig) attach() {
	ctx, cancel := context.WithCancel(context.Background())
	serve := r.connect(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		obeyModes()
		for serve(); ctx.Err() == nil; serve() {
			serve = r.connect(ctx)
		}
	})
	r.detach = func() {
		cancel()
		serving.Wait()
	}
}

// connect gives the mount a new stream, and returns the function that serves it.
func (r *rig) connect(ctx context.Context) (serve func()) {
	server, err := fileserver.New(vm.Mount{Host: r.dir}, fileserver.Options{
		LockDir:  r.state,
		Ledger:   credential.Ledger(r.state),
		Refusals: io.Discard,
		Journal:  r.journal,
	})
	if err != nil {
		panic(err)
	}
	guest, host := net.Pipe()
	done := r.mount.Resume(guest, r.journal.Outcomes())
	go func() {
		<-done
		_ = guest.Close()
	}()
	return func() {
		defer context.AfterFunc(ctx, func() { _ = host.Close() })()
		_ = server.Serve(ctx, &breakable{Conn: host, rig: r})
		_ = host.Close()
		server.Close()
	}
}

// obeyModes takes root's privileges from this goroutine, whose thread ends with it.
func obeyModes() {
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	if err := unix.Capset(&header, &none[0]); err != nil {
		panic(err)
	}
}

// breakable is the host's end of a stream that breaks as its rig says.
type breakable struct {
	net.Conn
	rig *rig
}

func (b *breakable) breaksNow(atWrite bool) bool {
	cut := b.rig.cut.Load()
	if cut == nil || cut.atWrite != atWrite || cut.skip.Add(-1) != -1 {
		return false
	}
	_ = b.Close()
	return true
}

func (b *breakable) Read(requests []byte) (int, error) {
	n, err := b.Conn.Read(requests)
	if b.breaksNow(false) {
		return 0, io.EOF
	}
	return n, err
}

func (b *breakable) Write(replies []byte) (int, error) {
	b.rig.replies.Lock()
	defer b.rig.replies.Unlock()
	b.breaksNow(true)
	return b.Conn.Write(replies)
}

// withholdReplies keeps the host from answering until release is called.
func (r *rig) withholdReplies() (release func()) {
	r.replies.Lock()
	release = sync.OnceFunc(r.replies.Unlock)
	r.t.Cleanup(release)
	return release
}

func (r *rig) breakAfter(skip int, atWrite bool) {
	next := &cut{atWrite: atWrite}
	next.skip.Store(int32(skip))
	r.cut.Store(next)
}

// whileDetached calls change, and then gives the mount a server that knows nothing of the last.
func (r *rig) whileDetached(change func()) {
	r.detach()
	change()
	r.journal = &fileserver.Journal{}
	r.attach()
}

// saveAnd holds the mount, and restores it after a change on the host.
func (r *rig) saveAnd(change func()) {
	r.t.Helper()
	ctx, release := context.WithCancel(context.Background())
	defer release()
	must(r.t, r.mount.Hold(ctx))
	r.whileDetached(change)
	r.refresh()
}

func (r *rig) save() { r.saveAnd(func() {}) }

// refresh is the start of a command.
func (r *rig) refresh() {
	for isAttached := false; !isAttached; {
		var before *link
		r.eventually("the host is attached", func(m *Mount) bool {
			before = m.host.link
			return before != nil
		})
		r.mount.Refresh()
		r.locked(func(m *Mount) { isAttached = m.host.link == before })
	}
	r.settle()
}

func (r *rig) scan() map[uint64]openfiles.Access {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.opened)
}

func (r *rig) find(path string) *inode {
	r.t.Helper()
	i, err := r.walk(path)
	must(r.t, err)
	return i
}

// use returns a file or a folder that the kernel will not forget.
func (r *rig) use(path string) *inode {
	r.t.Helper()
	i := r.find(path)
	r.keep(i)
	return i
}

// open opens a file for long enough that the mount notices.
func (r *rig) open(path string, access openfiles.Access) *inode {
	r.t.Helper()
	i := r.use(path)
	r.mu.Lock()
	r.opened[i.attr.Inode] |= access
	r.mu.Unlock()
	r.mount.Flush(true)
	return i
}

// closeForGood closes a file, and has the kernel forget it.
func (r *rig) closeForGood(i *inode) {
	r.mu.Lock()
	i.users = 0
	delete(r.opened, i.attr.Inode)
	r.mu.Unlock()
	r.forget(i)
	r.settle()
}

func (r *rig) attrOf(i *inode) attr {
	r.t.Helper()
	a, err := r.stat(i)
	must(r.t, err)
	return a
}

func (r *rig) wantContent(i *inode, want string) {
	r.t.Helper()
	got, err := r.read(i)
	must(r.t, err)
	if got != want {
		r.t.Fatalf("got %d bytes, %.40q; want %d bytes, %.40q", len(got), got, len(want), want)
	}
}

func (r *rig) wantNames(dir *inode, want ...string) {
	r.t.Helper()
	got, err := r.list(dir)
	must(r.t, err)
	if !slices.Equal(got, want) {
		r.t.Fatalf("the guest lists %q, want %q", got, want)
	}
}

func (r *rig) onHost(path string) string { return filepath.Join(r.dir, path) }

// stamp gives a file of the host's a time of its own, since the disk's clock is coarse.
func (r *rig) stamp(path string) error {
	r.clock = r.clock.Add(time.Second)
	now := unix.NsecToTimespec(r.clock.UnixNano())
	times := []unix.Timespec{now, now}
	return unix.UtimesNanoAt(unix.AT_FDCWD, r.onHost(path), times, unix.AT_SYMLINK_NOFOLLOW)
}

// putOnHost makes the folders on the way too.
func (r *rig) putOnHost(path, content string) {
	r.t.Helper()
	must(r.t, os.MkdirAll(filepath.Dir(r.onHost(path)), 0o755))
	must(r.t, os.WriteFile(r.onHost(path), []byte(content), 0o644))
	must(r.t, r.stamp(path))
}

func (r *rig) renameOnHost(from, to string) {
	r.t.Helper()
	must(r.t, os.Rename(r.onHost(from), r.onHost(to)))
}

func (r *rig) wantOnHost(path, want string) {
	r.t.Helper()
	got, err := os.ReadFile(r.onHost(path))
	must(r.t, err)
	if string(got) != want {
		r.t.Fatalf("the host's %s has %q, want %q", path, got, want)
	}
}

func (r *rig) namesOnHost(path string) (names []string) {
	r.t.Helper()
	entries, err := os.ReadDir(r.onHost(path))
	must(r.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (r *rig) wantNamesOnHost(path string, want ...string) {
	r.t.Helper()
	if got := r.namesOnHost(path); !slices.Equal(got, want) {
		r.t.Fatalf("the host has %q, want %q", got, want)
	}
}

func (r *rig) wantError(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got %v, want %v", err, want)
	}
}
