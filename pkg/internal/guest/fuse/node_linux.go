package fuse

import (
	"errors"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// cacheSeconds is how long the kernel may trust a name or an attribute.
const cacheSeconds = 1

// node is a name that the kernel knows.
type node struct {
	id uint64
	// parent is nil for the root, and for a file that has lost its name.
	parent   *node
	name     string
	children map[string]*node
	lookups  uint64
	// attr is what the kernel was last told, and content what it was at the last open.
	attr, content remotefs.Attr
	files         []*file
	// otherPath is where an open file was found after it had lost this name.
	otherPath string
	// local takes the place of an open file that has no name left.
	local *localFile
}

func newRoot() *node { return &node{id: rootID, attr: remotefs.Attr{Mode: unix.S_IFDIR}} }

// path returns the path of the name in n, or of n itself when name is empty.
func (n *node) path(name string) (string, error) {
	for ; n != nil; n = n.parent {
		if n.id == rootID {
			return name, nil
		}
		name = path.Join(n.name, name)
	}
	return "", unix.ENOENT
}

// reopenPath returns where to look for n's open files on a new link.
func (n *node) reopenPath() (string, error) {
	if n.otherPath != "" {
		return n.otherPath, nil
	}
	return n.path("")
}

// is reports whether the host's file is still the one that n stands for. Any
// folder will do for a folder, so that a process in it outlasts a `git checkout`.
func (n *node) is(a remotefs.Attr) bool {
	kind := a.Mode & unix.S_IFMT
	return kind == n.attr.Mode&unix.S_IFMT && (kind == unix.S_IFDIR || a.Inode == n.attr.Inode)
}

// adopt gives child the name in n, which whoever had it loses.
func (n *node) adopt(name string, child *node) {
	n.children[name].orphan()
	if n.children == nil {
		n.children = map[string]*node{}
	}
	n.children[name], child.parent, child.name = child, n, name
	child.otherPath = ""
}

func (n *node) orphan() {
	if n != nil && n.parent != nil {
		delete(n.parent.children, n.name)
		n.parent = nil
	}
}

// enter records that the kernel is being told of a name.
func (m *Mount) enter(parent *node, name string, a remotefs.Attr) entryOut {
	n := parent.children[name]
	if n == nil || !n.is(a) {
		n = &node{id: m.newID()}
		m.nodes[n.id] = n
		parent.adopt(name, n)
	}
	n.lookups++
	return entryOut{Node: n.id, EntrySeconds: cacheSeconds, AttrSeconds: cacheSeconds, Attr: m.tell(n, a)}
}

func (m *Mount) forget(f forgetOne) {
	n := m.nodes[f.Node]
	if n == nil || n.id == rootID {
		return
	}
	if n.lookups -= min(f.Lookups, n.lookups); n.lookups == 0 {
		n.orphan()
		delete(m.nodes, n.id)
	}
}

// tell records that the kernel is being told n's attributes.
func (m *Mount) tell(n *node, a remotefs.Attr) attr {
	n.attr = a
	m.cached.add(n.id)
	out := attr{
		Inode: a.Inode, Size: a.Size, Blocks: a.Blocks, Mode: a.Mode, Links: a.Links,
		UID: uint32(m.options.UID), GID: uint32(m.options.GID), BlockSize: 64 << 10,
	}
	out.Accessed, out.AccessedNsec = splitTime(a.Accessed)
	out.Modified, out.ModifiedNsec = splitTime(a.Modified)
	out.Changed, out.ChangedNsec = splitTime(a.Changed)
	return out
}

// askAt sends a request about a name in n.
func (m *Mount) askAt(n *node, name string, q remotefs.Request) (_ remotefs.Reply, err error) {
	if q.Path, err = n.path(name); err != nil {
		return remotefs.Reply{}, err
	}
	return m.host.ask(q)
}

// stale turns "no such file", said of a name that the kernel has cached, into
// the error on which it looks the name up afresh.
func stale(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return unix.ESTALE
	}
	return err
}

// cachedNodes holds the nodes whose attributes the kernel may still trust, in two
// generations, of which the older is dropped whole.
type cachedNodes struct {
	mu           sync.Mutex
	young, older map[uint64]struct{}
	born         time.Time
}

func (c *cachedNodes) add(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.young == nil || time.Since(c.born) > cacheSeconds*time.Second {
		c.young, c.older, c.born = map[uint64]struct{}{}, c.young, time.Now()
	}
	c.young[id] = struct{}{}
}

func (c *cachedNodes) drain() []map[uint64]struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	generations := []map[uint64]struct{}{c.young, c.older}
	c.young, c.older = nil, nil
	if time.Since(c.born) > 3*cacheSeconds*time.Second {
		return nil
	}
	return generations
}

// Refresh has the kernel drop the attributes that it has cached, so that what
// runs next sees all that the host has changed so far.
func (m *Mount) Refresh() {
	for _, generation := range m.cached.drain() {
		for id := range generation {
			m.invalidate(id)
		}
	}
}

func (m *Mount) invalidate(id uint64) {
	const attributesOnly = -1
	notice := struct {
		outHeader
		invalInodeOut
	}{outHeader{Error: notifyInvalInode}, invalInodeOut{Node: id, Offset: attributesOnly}}
	notice.outHeader.Length = uint32(len(bytesOf(&notice)))
	_, _ = m.device.Write(bytesOf(&notice)) // It fails if the kernel has dropped the node.
}
