package fileserver

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// agent is the guest's end of a served mount.
type agent struct {
	t      failer
	server *Server
	conn   *remotefs.Conn
	stop   func()
}

// connect serves a mount to an agent. The server has no more rights than the files' owner.
func connect(t failer, mount vm.Mount, readOnlyPaths ...string) *agent {
	options := optionsFor(t, mount)
	options.ReadOnlyPaths = readOnlyPaths
	server, err := New(mount, options)
	check(t, err)
	guest, host := net.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		obeyModes()
		_ = server.Serve(context.Background(), host)
		server.Close()
	}()
	stop := func() {
		_ = guest.Close()
		<-ended
	}
	return &agent{t: t, server: server, conn: remotefs.NewConn(guest), stop: stop}
}

// connectTo is connect for a new folder that a script has filled.
func connectTo(t *testing.T, script string, hide ...string) (_ *agent, top string) {
	top = gittest.Folder(t, t.TempDir(), script)
	a := connect(t, vm.Mount{Host: top, Hide: hide})
	t.Cleanup(a.stop)
	return a, top
}

// send sends requests as they are, in one batch, and returns the last reply.
func (a *agent) send(requests ...remotefs.Request) (reply remotefs.Reply) {
	a.t.Helper()
	for _, q := range requests {
		check(a.t, a.conn.Ask(q))
	}
	check(a.t, a.conn.Flush())
	for range requests {
		var err error
		reply, err = a.conn.NextReply()
		check(a.t, err)
	}
	return reply
}

// ask is send with tags.
func (a *agent) ask(requests ...remotefs.Request) remotefs.Reply {
	a.t.Helper()
	for i := range requests {
		requests[i].Tag = 1
	}
	return a.send(requests...)
}

// must is ask for a request that has to succeed.
func (a *agent) must(q remotefs.Request) remotefs.Reply {
	a.t.Helper()
	reply := a.ask(q)
	if reply.Errno != 0 {
		a.t.Fatal("operation ", q.Op, " on ", q.Path, ": ", unix.Errno(reply.Errno))
	}
	return reply
}

func (a *agent) inodeAt(path string) uint64 {
	return a.ask(remotefs.Request{Op: remotefs.Stat, Path: path}).Attr.Inode
}

// checkAll returns all that the server has to report.
func (a *agent) checkAll() (all []remotefs.Change) {
	for op, more := remotefs.CheckAll, true; more; op = remotefs.CheckFolder {
		reply := a.must(remotefs.Request{Op: op})
		changes, err := reply.Changes()
		check(a.t, err)
		all = append(all, changes...)
		more = reply.More
	}
	return all
}

// inspect calls look while the server rests.
func (a *agent) inspect(look func(*Server)) {
	a.server.mu.Lock()
	defer a.server.mu.Unlock()
	look(a.server)
}

func contentOf(t failer, path string) string {
	content, err := os.ReadFile(path)
	if !errors.Is(err, os.ErrNotExist) {
		check(t, err)
	}
	return string(content)
}
