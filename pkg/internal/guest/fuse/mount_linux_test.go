package fuse

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// tester is the part of testing.T that rapid.T has too.
type tester interface {
	Helper()
	Fatal(args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a Mount on a real file server. The test makes the kernel's calls.
type rig struct {
	*Mount
	t tester
	// dir is the host's folder, and state is where the server keeps its locks.
	dir, state string
	journal    *fileserver.Journal
	// cut is how the stream breaks next. The server of a broken stream is replaced.
	cut atomic.Pointer[cut]
	// stop ends the present server, and waits for that.
	stop func()
}

// cut breaks the stream at a request, before or after the host has carried it out.
type cut struct {
	skip      int
	afterward bool
}

func newRig(t tester) *rig {
	top, err := os.MkdirTemp("", "mirage-fuse-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	top, err = filepath.EvalSymlinks(top)
	must(t, err)
	device, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	must(t, err)
	r := &rig{t: t, dir: top + "/mounted", state: top, journal: &fileserver.Journal{}}
	r.Mount = newMount(Options{Dir: "/work", CopyDir: top}, device)
	must(t, os.Mkdir(r.dir, 0o755))
	r.connect()
	t.Cleanup(func() {
		r.stop()
		r.closeLocalFiles()
		_ = device.Close()
	})
	return r
}

// connect does what a supervisor does in a new session.
func (r *rig) connect() {
	options := fileserver.Options{
		LockDir: r.state, Ledger: credential.Ledger(r.state), Refusals: io.Discard, Journal: r.journal,
	}
	server, err := fileserver.New(vm.Mount{Host: r.dir}, options)
	must(r.t, err)
	guest, host := net.Pipe()
	ended := make(chan struct{})
	go func() {
		obeyModes()
		_ = server.Serve(context.Background(), host)
		server.Close()
		close(ended)
	}()
	r.stop = func() {
		_ = guest.Close()
		<-ended
	}
	r.host.recordOutcomes(r.journal.Outcomes())
	r.Attach(&breakable{Conn: guest, rig: r})
}

// obeyModes takes root's privileges from this goroutine, whose thread ends with it.
func obeyModes() {
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		panic(err)
	}
}

// restore gives the mount a server that knows nothing of the last one.
func (r *rig) restore() {
	r.stop()
	r.journal = &fileserver.Journal{}
	r.connect()
}

// save holds the mount, and restores it.
func (r *rig) save() {
	r.t.Helper()
	ctx, release := context.WithCancel(context.Background())
	defer release()
	must(r.t, r.Hold(ctx))
	r.restore()
}

// breakable is the guest's end of a stream that breaks as its rig says. Each request
// of these tests is one write.
type breakable struct {
	net.Conn
	rig *rig
}

func (b *breakable) Write(request []byte) (int, error) {
	cut := b.rig.cut.Load()
	if cut == nil {
		return b.Conn.Write(request)
	}
	if cut.skip > 0 {
		cut.skip--
		return b.Conn.Write(request)
	}
	b.rig.cut.Store(nil)
	if cut.afterward {
		_, _ = b.Conn.Write(request)
	}
	b.rig.stop()
	b.rig.connect()
	return 0, io.ErrClosedPipe
}

// call runs one request of the kernel, and returns its reply.
func (r *rig) call(request func() error) (arguments, error) {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	r.reply = nil
	err := request()
	return r.reply, err
}

func (r *rig) must(request func() error) *arguments {
	r.t.Helper()
	reply, err := r.call(request)
	must(r.t, err)
	return &reply
}

func (r *rig) root() *node { return r.nodes[rootID] }

// openFile opens a file at the top, which it makes if the flags say so, and returns the handle.
func (r *rig) openFile(name string, flags uint32) uint64 {
	r.t.Helper()
	if flags&unix.O_CREAT != 0 {
		reply := r.must(func() error { return r.create(r.root(), createIn{Flags: flags, Mode: 0o644}, name) })
		decodeNext[entryOut](reply)
		return decodeNext[openOut](reply).Handle
	}
	entry := decodeNext[entryOut](r.must(func() error { return r.lookup(r.root(), name) }))
	return decodeNext[openOut](r.must(func() error { return r.open(r.nodes[entry.Node], flags) })).Handle
}

func (r *rig) tryAppend(handle uint64, text string) error {
	in := transferIn{Handle: handle, OpenFlags: unix.O_APPEND}
	_, err := r.call(func() error { return r.write(in, []byte(text)) })
	return err
}

func (r *rig) append(handle uint64, text string) {
	r.t.Helper()
	must(r.t, r.tryAppend(handle, text))
}

func (r *rig) unlink(name string) {
	r.t.Helper()
	r.must(func() error { return r.remove(r.root(), name, opUnlink) })
}

func (r *rig) stat(handle uint64) attr {
	r.t.Helper()
	return decodeNext[attrOut](r.must(func() error { return r.getattr(r.files[handle].node) })).Attr
}

// wantContent reads all of an open file.
func (r *rig) wantContent(handle uint64, want string) {
	r.t.Helper()
	var got []byte
	for {
		in := transferIn{Handle: handle, Offset: int64(len(got)), Size: maxTransfer}
		piece := *r.must(func() error { return r.read(in) })
		if len(piece) == 0 {
			break
		}
		got = append(got, piece...)
	}
	if string(got) != want {
		r.t.Fatalf("the open file has %d bytes, %.40q; want %d bytes, %.40q", len(got), got, len(want), want)
	}
}

func (r *rig) putOnHost(name, content string) {
	r.t.Helper()
	must(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o644))
}

func (r *rig) wantOnHost(name, want string) {
	r.t.Helper()
	got, err := os.ReadFile(filepath.Join(r.dir, name))
	must(r.t, err)
	if string(got) != want {
		r.t.Fatalf("the host's %s has %q, want %q", name, got, want)
	}
}

func TestAnOpenFileIsOpenedAgainByItsPresentName(t *testing.T) {
	r := newRig(t)
	log := r.openFile("old", unix.O_CREAT|unix.O_WRONLY)
	r.append(log, "before ")
	r.must(func() error { return r.rename(r.root(), r.root(), "old", "new") })
	r.save()
	r.append(log, "after")
	r.wantOnHost("new", "before after")
}
