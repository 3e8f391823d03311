package fileserver

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// guest sends a mount the requests that a shell's commands would.
type guest struct {
	ask func(remotefs.Request) remotefs.Reply
	// held is the file that the command "hold" has left open.
	held uint64
	// kept is a Write to the file that "keep" or "temporary" has left open.
	kept remotefs.Request
}

func newGuest(t failer, mount vm.Mount) (g *guest, stop func()) {
	ask, stop := serve(t, mount)
	return &guest{ask: ask}, stop
}

// run makes the steps of a script, which stand between semicolons. It returns the
// first that fails, or "".
func (g *guest) run(script string) (failed string, errno unix.Errno) {
	for step := range strings.SplitSeq(script, "; ") {
		if errno := g.step(step); errno != 0 {
			return step, errno
		}
	}
	return "", 0
}

// step takes a verb, a path and one more argument, which may hold spaces.
func (g *guest) step(step string) unix.Errno {
	words := append(strings.SplitN(step, " ", 3), "")
	verb, path, rest := words[0], words[1], words[2]
	q := remotefs.Request{Path: path, Data: []byte(rest), Mode: 0o755}
	switch verb {
	case "write":
		return g.write(path, remotefs.Create|remotefs.Truncate, rest)
	case "append":
		return g.write(path, remotefs.Create, rest)
	case "replace": // as Git writes its files
		_, errno := g.run("write " + path + ".lock " + rest + "; mv " + path + ".lock " + path)
		return errno
	case "hold", "read":
		q.Op, q.Flags = remotefs.Open, remotefs.ForReading
		if verb == "hold" {
			q.Flags = readWrite | remotefs.Create
		}
		reply := g.ask(q)
		g.held = reply.Handle
		return unix.Errno(reply.Errno)
	case "write-held":
		q = remotefs.Request{Op: remotefs.Write, Handle: g.held, Flags: remotefs.Append, Data: q.Data}
	case "keep":
		q = remotefs.Request{Op: remotefs.CreateFile, Tag: 1, Path: path, Mode: q.Mode}
		q.Flags = readWrite | remotefs.Create
		q.Inode = g.ask(q).Attr.Inode
		q.Op = remotefs.Keep
		g.kept = remotefs.Request{Op: remotefs.Write, Tag: 1, Path: path, Inode: q.Inode}
	case "temporary":
		inode := g.ask(remotefs.Request{Op: remotefs.CreateTemporary, Tag: 1, Mode: q.Mode}).Attr.Inode
		q = remotefs.Request{Op: remotefs.Link, Tag: 1, Path: path, Inode: inode}
		g.kept = remotefs.Request{Op: remotefs.Write, Tag: 1, Nameless: true, Inode: inode}
	case "write-kept":
		q = g.kept
		q.Data = []byte(rest)
	case "exchange":
		q.Op, q.Tag, q.Flags = remotefs.Rename, 1, remotefs.Exchange
	case "read-held":
		q = remotefs.Request{Op: remotefs.Read, Handle: g.held, Size: 99}
	case "chmod-held":
		q = remotefs.Request{Op: remotefs.SetMode, Handle: g.held, Mode: 0o777}
	case "chmod":
		mode, _ := strconv.ParseUint(rest, 8, 32)
		q.Op, q.Mode = remotefs.SetMode, uint32(mode)
	default:
		q.Op = map[string]remotefs.Op{
			"mkdir": remotefs.Mkdir, "rmdir": remotefs.Rmdir, "rm": remotefs.Unlink, "mv": remotefs.Rename,
			"link": remotefs.Link, "symlink": remotefs.Symlink, "truncate": remotefs.SetSize,
		}[verb]
	}
	return unix.Errno(g.ask(q).Errno)
}

func (g *guest) write(path string, flags uint32, content string) unix.Errno {
	opened := g.ask(remotefs.Request{Op: remotefs.Open, Path: path, Flags: remotefs.ForWriting | flags, Mode: 0o755})
	if opened.Errno != 0 {
		return unix.Errno(opened.Errno)
	}
	defer g.ask(remotefs.Request{Op: remotefs.Close, Handle: opened.Handle})
	write := remotefs.Request{Op: remotefs.Write, Handle: opened.Handle, Flags: remotefs.Append, Data: []byte(content)}
	return unix.Errno(g.ask(write).Errno)
}
