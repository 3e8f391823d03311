package fuse

import (
	"errors"
	"path"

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
	// lookups counts the kernel's references. The node is dropped when it has forgotten them all.
	lookups uint64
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

// setChild gives child a name in n. A node that had the name loses it.
func (n *node) setChild(name string, child *node) {
	n.children[name].dropName()
	if n.children == nil {
		n.children = map[string]*node{}
	}
	n.children[name] = child
	child.parent = n
	child.name = name
	child.otherPath = ""
}

// dropName removes n from its parent. n may be nil.
func (n *node) dropName() {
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
		parent.setChild(name, n)
	}
	n.lookups++
	return entryOut{
		Node:         n.id,
		EntrySeconds: cacheSeconds,
		AttrSeconds:  cacheSeconds,
		Attr:         m.reportAttr(n, a),
	}
}

func (m *Mount) forget(f forgetOne) {
	n := m.nodes[f.Node]
	if n == nil || n.id == rootID {
		return
	}
	n.lookups -= min(f.Lookups, n.lookups)
	if n.lookups == 0 {
		n.dropName()
		delete(m.nodes, n.id)
	}
}

// reportAttr records that the kernel is being told n's attributes.
func (m *Mount) reportAttr(n *node, a remotefs.Attr) attr {
	n.attr = a
	m.cached.add(n.id)
	out := attr{
		Inode:     a.Inode,
		Size:      a.Size,
		Blocks:    a.Blocks,
		Mode:      a.Mode,
		Links:     a.Links,
		UID:       uint32(m.options.UID),
		GID:       uint32(m.options.GID),
		BlockSize: 64 << 10,
	}
	out.Accessed, out.AccessedNsec = splitTime(a.Accessed)
	out.Modified, out.ModifiedNsec = splitTime(a.Modified)
	out.Changed, out.ChangedNsec = splitTime(a.Changed)
	return out
}

// askByName sends a request about a name in n.
func (m *Mount) askByName(n *node, name string, request remotefs.Request) (remotefs.Reply, error) {
	path, err := n.path(name)
	if err != nil {
		return remotefs.Reply{}, err
	}
	request.Path = path
	return m.host.ask(request)
}

// staleIfMissing turns "no such file" into ESTALE, on which the kernel drops the name from its
// cache and looks it up again.
func staleIfMissing(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return unix.ESTALE
	}
	return err
}
