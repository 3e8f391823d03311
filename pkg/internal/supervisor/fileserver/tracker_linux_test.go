package fileserver

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// cachingGuest keeps all that the server says it will report on.
type cachingGuest struct {
	*agent
	top string
	// attrs has a zero Attr for a name that is missing.
	attrs   map[string]remotefs.Attr
	content map[string]string
	// complete has the folders in which any other name is missing.
	complete map[string]bool
}

func dropBelow[V remotefs.Attr | string | bool](cache map[string]V, top string) {
	maps.DeleteFunc(cache, func(name string, _ V) bool { return top == "" || vm.GuestWithin(name, top) })
}

func (g *cachingGuest) drop(name string) {
	dropBelow(g.attrs, name)
	dropBelow(g.content, name)
	dropBelow(g.complete, name)
}

func isFolderAttr(attr remotefs.Attr) bool { return attr.Mode&unix.S_IFMT == unix.S_IFDIR }

// learn takes in a name. As in the real guest, a folder outlasts its replacement by another.
func (g *cachingGuest) learn(name string, attr remotefs.Attr) {
	old := g.attrs[name]
	if !isFolderAttr(attr) && (old.Inode != attr.Inode || old.Modified != attr.Modified || old.Mode != attr.Mode) {
		g.drop(name)
	}
	if attr.Tracked {
		g.attrs[name] = attr
		return
	}
	g.drop(name)
	if attr.Exists() {
		delete(g.complete, parentOf(name))
	}
}

// lookUp walks to a name as a kernel would, and returns what the guest believes is there.
func (g *cachingGuest) lookUp(name string) remotefs.Attr {
	if name != "" && !isFolderAttr(g.lookUp(parentOf(name))) {
		return remotefs.Attr{}
	}
	attr, isCached := g.attrs[name]
	if !isCached && (name == "" || !g.complete[parentOf(name)]) {
		attr = g.ask(remotefs.Request{Op: remotefs.Stat, Path: name}).Attr
		g.learn(name, attr)
	}
	return attr
}

func (g *cachingGuest) read(name string) {
	attr := g.lookUp(name)
	if attr.Mode&unix.S_IFMT == unix.S_IFREG {
		reply := g.ask(remotefs.Request{Op: remotefs.Read, Path: name, Inode: attr.Inode, Size: 999})
		if reply.Errno == 0 && attr.Tracked {
			g.content[name] = string(reply.Data)
		}
	}
	if !isFolderAttr(attr) {
		return
	}
	reply := g.ask(remotefs.Request{Op: remotefs.List, Path: name})
	if reply.Errno != 0 {
		return
	}
	entries, err := reply.Entries()
	check(g.t, err)
	g.learn(name, reply.Attr)
	g.complete[name] = reply.Attr.Tracked
	for _, entry := range entries {
		g.learn(path.Join(name, entry.Name), entry.Attr)
	}
}

func moved[V remotefs.Attr | string | bool](cache map[string]V, from, to string) map[string]V {
	result := map[string]V{}
	for name, value := range cache {
		if vm.GuestWithin(name, from) {
			result[to+name[len(from):]] = value
		}
	}
	return result
}

func (g *cachingGuest) change(op remotefs.Op, name, other, text string) {
	if !isFolderAttr(g.lookUp(parentOf(name))) || !isFolderAttr(g.lookUp(parentOf(other))) {
		return
	}
	attr, otherAttr := g.lookUp(name), g.lookUp(other)
	q := remotefs.Request{Op: op, Path: name, Inode: attr.Inode, Mode: 0o750, Data: []byte(text)}
	switch op {
	case remotefs.CreateFile:
		q.Flags = readWrite | remotefs.Create | remotefs.Exclusive
	case remotefs.Write:
		if attr.Mode&unix.S_IFMT != unix.S_IFREG {
			return // A kernel does not ask for that.
		}
	case remotefs.Link:
		q.Inode = otherAttr.Inode
		q.Data = []byte(other)
	case remotefs.Rename:
		if !attr.Exists() || attr.Inode == otherAttr.Inode {
			return // A kernel does not ask for that.
		}
		q.Data = []byte(other)
	}
	reply := g.ask(q)
	if reply.Errno != 0 {
		return
	}
	if op == remotefs.Rename {
		attrs := moved(g.attrs, name, other)
		content := moved(g.content, name, other)
		complete := moved(g.complete, name, other)
		g.drop(name)
		g.drop(other)
		maps.Copy(g.attrs, attrs)
		maps.Copy(g.content, content)
		maps.Copy(g.complete, complete)
		g.learn(other, reply.Attr)
		if !reply.Attr.Tracked {
			delete(g.complete, parentOf(other))
		}
		return
	}
	if op == remotefs.Write {
		// All its names are one file to a kernel.
		maps.DeleteFunc(g.content, func(name, _ string) bool { return g.attrs[name].Inode == attr.Inode })
		g.attrs[name] = reply.Attr
	}
	if op == remotefs.Link {
		g.learn(other, reply.Attr)
	}
	if op == remotefs.Mkdir {
		g.drop(name)
		g.complete[name] = true
	}
	g.learn(name, reply.Attr)
}

// catchUp applies a report, and returns all its events.
func (g *cachingGuest) catchUp() (events remotefs.Events) {
	for _, change := range g.checkAll() {
		events |= change.Events
		if change.Path != "" && !isFolderAttr(g.attrs[parentOf(change.Path)]) {
			continue
		}
		g.learn(change.Path, change.Attr)
		if change.Events&staleContent != 0 {
			delete(g.content, change.Path)
		}
	}
	return events
}

// onDisk follows no link, as the server does not.
func (g *cachingGuest) onDisk(name string) (stat unix.Stat_t) {
	if name == "" || g.onDisk(parentOf(name)).Mode&unix.S_IFMT == unix.S_IFDIR {
		_ = unix.Lstat(filepath.Join(g.top, name), &stat) // A missing name leaves it zero.
	}
	return stat
}

func (g *cachingGuest) compareWithDisk(t *rapid.T) {
	for name, attr := range g.attrs {
		stat := g.onDisk(name)
		if attr.Inode != stat.Ino || attr.Mode != stat.Mode || int64(attr.Size) != stat.Size ||
			attr.Modified != stat.Mtim.Nano() || uint64(attr.Links) != linkCount(&stat) {
			t.Fatalf("%q is cached as %+v, and is %+v", name, attr, stat)
		}
	}
	for name, cached := range g.content {
		if content := contentOf(t, filepath.Join(g.top, name)); content != cached {
			t.Fatalf("%q is cached as %q, and holds %q", name, cached, content)
		}
	}
	for folder, isComplete := range g.complete {
		entries, _ := os.ReadDir(filepath.Join(g.top, folder))
		for _, entry := range entries {
			if name := path.Join(folder, entry.Name()); isComplete && !g.attrs[name].Exists() {
				t.Fatalf("the guest has not heard of %q", name)
			}
		}
	}
}

// changeOnHost makes one change that often fails, which does no harm.
func changeOnHost(t *rapid.T, top, name, other, text string) {
	name, other = filepath.Join(top, name), filepath.Join(top, other)
	outside := top + ".link"
	switch rapid.SampledFrom(strings.Fields("write write mkdir rm mv link outside file chmod top")).Draw(t, "verb") {
	case "write":
		_ = os.WriteFile(name, []byte(text), 0o644)
	case "mkdir":
		_ = os.MkdirAll(name, 0o755)
	case "rm":
		_ = os.RemoveAll(name)
	case "mv":
		_ = unix.Rename(name, other)
	case "link":
		_ = os.Link(name, other)
	case "outside":
		if os.Link(name, outside) == nil {
			check(t, os.WriteFile(outside, []byte(text), 0o644))
			check(t, os.Remove(outside))
		}
	case "file":
		_ = os.RemoveAll(name)
		_ = os.WriteFile(name, []byte(text), 0o644)
	case "chmod":
		_ = os.Chmod(name, 0o700)
	case "top":
		check(t, os.RemoveAll(top+".old"))
		check(t, os.Rename(top, top+".old"))
		check(t, os.MkdirAll(top+"/a", 0o755))
	}
}

// The states of the host's file events.
const (
	withEvents = "events"
	eventsLost = "events lost"
	noWatches  = "no watches"
)

func TestAGuestThatAppliesReportsKnowsTheDisk(t *testing.T) {
	base, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	names := rapid.SampledFrom(strings.Fields("a b f g a/a a/f a/g b/a b/f a/a/f b/a/f"))
	ops := rapid.SampledFrom([]remotefs.Op{
		remotefs.CreateFile, remotefs.Write, remotefs.Write, remotefs.Mkdir, remotefs.Unlink,
		remotefs.Rmdir, remotefs.Rename, remotefs.Rename, remotefs.Link, remotefs.SetMode,
	})
	rapid.Check(t, func(t *rapid.T) {
		top, err := os.MkdirTemp(base, "")
		check(t, err)
		g := &cachingGuest{
			agent: connect(t, vm.Mount{Host: top}), top: top,
			attrs: map[string]remotefs.Attr{}, content: map[string]string{}, complete: map[string]bool{},
		}
		defer g.stop()
		g.read("")
		events := rapid.SampledFrom([]string{withEvents, eventsLost, noWatches}).Draw(t, "events")
		if events == noWatches {
			g.inspect(func(s *Server) {
				s.tracker.watcher.Close()
				s.tracker.loseWatch(s.tracker.folderAt(""))
			})
		}
		for _, name := range []string{"f", "a", "a/f", "a/a", "a/a/f"} {
			op := remotefs.Mkdir
			if path.Base(name) == "f" {
				op = remotefs.CreateFile
			}
			g.change(op, name, name, "")
		}
		actors := []string{"reader", "guest", "guest", "check"}
		isAlone := rapid.IntRange(0, 3).Draw(t, "company") == 0
		if !isAlone {
			actors = append(actors, "host", "host")
		}
		for step := range 60 {
			name, other := names.Draw(t, "name"), names.Draw(t, "other")
			text := string(rune('A' + step))
			switch rapid.SampledFrom(actors).Draw(t, "actor") {
			case "reader":
				g.read(parentOf(other))
				g.read(name)
			case "guest":
				g.change(ops.Draw(t, "op"), name, other, text)
			case "host":
				g.inspect(func(s *Server) {
					changeOnHost(t, top, name, other, text)
					if events == eventsLost {
						s.tracker.watcher.Drain()
						s.tracker.loseEvents()
					}
				})
			case "check":
				reported := g.catchUp()
				if events == noWatches {
					reported &^= remotefs.MayBeWritten // Who wrote last cannot be known then.
				}
				if isAlone && reported != 0 {
					t.Fatalf("the guest's own changes have the events %b", reported)
				}
				g.compareWithDisk(t)
			}
		}
	})
}

func TestASecondWriteThroughAMappingIsReported(t *testing.T) {
	a, top := connectTo(t, "echo 0 > f")
	file, err := os.OpenFile(top+"/f", os.O_RDWR, 0)
	check(t, err)
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_WRITE, unix.MAP_SHARED)
	check(t, err)
	defer func() { check(t, unix.Munmap(mapped)) }()
	mapped[0] = '1'
	a.inodeAt("f")
	mapped[0] = '2'
	dropsContent := func(c remotefs.Change) bool { return c.Path == "f" && c.Events&staleContent != 0 }
	if changes := a.checkAll(); !slices.ContainsFunc(changes, dropsContent) {
		t.Errorf("got %+v", changes)
	}
}
