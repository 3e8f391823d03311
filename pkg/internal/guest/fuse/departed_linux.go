package fuse

import (
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// A folder that the host removes may be the working folder of a process, so its node stays, as
// departed. It comes back if a folder gets its name again, so a shell in it outlasts a git
// checkout. If the folder turns up under another name first, the node moves there, and the
// kernel follows when it next looks up that name.

// depart is for a folder that has lost its name and has been emptied.
func (m *Mount) depart(e *entry) {
	n := e.node
	if !e.departed {
		e.departed = true
		m.departed[n.attr.Inode] = n
	}
	// Those inside move only with it. A copy of the whole tree may get their inodes.
	for _, inner := range n.folder.entries {
		m.unindex(inner.node)
	}
}

// renamedFolder returns the departed folder that attr describes, if that can move into dir.
func (m *Mount) renamedFolder(dir *node, attr remotefs.Attr) *node {
	n := m.departed[attr.Inode]
	if n == nil || !n.is(attr) || n.contains(dir) || m.isOldPathInUse(n) {
		return nil
	}
	// A new folder often gets the inode of one that was just deleted. But only a rename leaves
	// the time of modification as it was. Archives give many folders the same whole second.
	if attr.Modified != n.attr.Modified || attr.Modified%int64(time.Second) == 0 {
		return nil
	}
	return n
}

// isOldPathInUse reports whether a request is on its way that looks in n by its old path. Its
// reply may be about another folder that has come there, and must not be applied to n.
func (m *Mount) isOldPathInUse(n *node) bool {
	path, _ := n.path()
	for _, c := range m.host.calls {
		isAboutFile := c.file != nil && c.file.folder == nil
		if c.file == n || !isAboutFile && strings.HasPrefix(c.request.Path, path+"/") {
			return true
		}
	}
	return m.renames > 0
}

// bringBack gives the departed folder n a name, asks for those inside it, and returns it.
func (m *Mount) bringBack(n, dir *node, name string, attr remotefs.Attr) *node {
	m.removeName(n.names[0].dir, n.names[0].name)
	m.setName(dir, name, n).tracked = attr.Tracked
	m.update(n, attr)
	// Until its name is looked up again, a process in it cannot tell where it is.
	m.used[n] = true
	if m.host.link == nil || m.renames > 0 {
		return n
	}
	p := &pipeline{mount: m, link: m.host.link}
	for _, e := range n.folder.entries {
		if e.departed {
			m.postLookup(p, n, e.name)
		}
	}
	m.host.flush()
	return n
}
