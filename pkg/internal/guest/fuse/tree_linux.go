package fuse

import (
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// node is a file, a folder or a link.
type node struct {
	id uint64
	// lookups counts the kernel's references. It is zero for a node that the kernel does not know.
	lookups uint64
	// attr is what the host last said. current says that the host will report its next change,
	// and that the guest has made none whose result is not in it.
	attr    remotefs.Attr
	current bool
	// names has several entries for a file with hard links, and none for the root.
	names  []*entry
	folder *folder
	// guestOnly says that it is a pipe or a socket that the host knows nothing of.
	guestOnly bool
	// shownInode is the inode number that the kernel was last told.
	shownInode uint64
	// wasRead says that its content has been fetched or written, so the kernel may have it.
	wasRead bool
	// localOwner is an owner that the host could not store.
	localOwner remotefs.Owner
	openState
}

// openState is what only a regular file that may be open has.
type openState struct {
	// keptFor is the access with which the host keeps it open, or zero.
	keptFor uint32
	// despiteMode says that it was open when its mode took a right away.
	despiteMode bool
	// lastName is the name that it lost last, and otherPath where it was found after that.
	lastName, otherPath string
	// copy takes the place of a file that has no name left.
	copy *localFile
	// failure is the answer to every request, once it cannot be used any more.
	failure error
	locks   []*heldLocks
	// unawaited counts the changes to it whose replies nobody waits for.
	unawaited int
}

// entry is a name in a folder.
type entry struct {
	dir  *node
	name string
	node *node
	// position is where a reader of the folder continues after this name. It never changes,
	// so that a program can delete names while it reads them.
	position uint64
	// learned is when the host last confirmed it, as an id.
	learned uint64
	// tracked says that the host will report its next change.
	tracked bool
	// departed says that the host has removed this folder while the kernel still uses it.
	departed bool
}

// folder is what is known of a folder's content.
type folder struct {
	entries map[string]*entry
	// order has the entries by position, and some that have been removed since.
	order []*entry
	// absent has the names that the kernel has cached as missing.
	absent map[string]bool
	// complete says that entries has every name, and that the host will report a new one.
	complete bool
	// hasExactNames says that the host takes no other spelling of a name.
	hasExactNames bool
	// isListed says that the kernel may have cached its listing.
	isListed bool
	// isRepository says that it is the top of a repository, or that repository's own folder.
	isRepository bool
	// misses counts the names that the host was asked for, and reads the reads of its files.
	misses, reads int
	// firstReads counts the files that the host was asked for one by one.
	firstReads int
}

func newNode(id uint64, attr remotefs.Attr) *node {
	n := &node{id: id, attr: attr, current: attr.Tracked}
	if n.kind() == unix.S_IFDIR {
		n.folder = &folder{entries: map[string]*entry{}, absent: map[string]bool{}}
	}
	return n
}

func (n *node) kind() uint32    { return n.attr.Mode & unix.S_IFMT }
func (n *node) isRegular() bool { return n.kind() == unix.S_IFREG }

// is reports whether the host's file is still the one that n stands for.
func (n *node) is(attr remotefs.Attr) bool {
	switch {
	case attr.Mode&unix.S_IFMT != n.kind():
		return false
	case n.kind() == unix.S_IFDIR:
		return true
	case n.kind() == unix.S_IFLNK && attr.Size != n.attr.Size:
		// A new link has got the old one's inode. The kernel would cut it to the old length.
		return false
	default:
		return attr.Inode == n.attr.Inode
	}
}

// path returns a path of n from the top of the mount, if it has one.
func (n *node) path() (path string, hasName bool) {
	names := make([]string, 0, 16)
	for ; n.id != rootID; n = n.names[0].dir {
		if len(n.names) == 0 {
			return "", false
		}
		names = append(names, n.names[0].name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/"), true
}

// pathOf returns the path of a name in the folder n.
func (n *node) pathOf(name string) (string, error) {
	path, hasName := n.path()
	switch {
	case !hasName:
		return "", unix.ENOENT
	case path == "":
		return name, nil
	default:
		return path + "/" + name, nil
	}
}

// contains reports whether the folder other is n, or lies in it.
func (n *node) contains(other *node) bool {
	for other != n && len(other.names) > 0 {
		other = other.names[0].dir
	}
	return other == n
}

// child returns the node that has a name in the folder n, or nil.
func (n *node) child(name string) *node {
	if e := n.folder.entries[name]; e != nil && !e.departed {
		return e.node
	}
	return nil
}

// folderAt returns the known folder at a path, departed or not, or nil.
func (m *Mount) folderAt(path string) *node {
	n := m.root
	for name := range strings.SplitSeq(path, "/") {
		if n.folder == nil {
			return nil
		}
		if e := n.folder.entries[name]; e != nil {
			n = e.node
		} else if name != "" {
			return nil
		}
	}
	if n.folder == nil {
		return nil
	}
	return n
}

// after returns the entries that follow a position. Some may have been removed.
func (f *folder) after(position uint64) []*entry {
	return f.order[sort.Search(len(f.order), func(i int) bool { return f.order[i].position > position }):]
}

// nodeFor returns the node of a file that has been found under a new name.
func (m *Mount) nodeFor(attr remotefs.Attr) *node {
	isRegular := attr.Mode&unix.S_IFMT == unix.S_IFREG
	// The host reuses the inode of a deleted file, unless that is kept open. So the number
	// alone does not show that two names are one file.
	if n := m.files[attr.Inode]; isRegular && n != nil && (attr.Links > 1 || n.keptFor != 0) {
		m.update(n, attr)
		return n
	}
	n := newNode(m.newID(), attr)
	if isRegular {
		m.files[attr.Inode] = n
	}
	return n
}

// unindex keeps n from being found by its inode.
func (m *Mount) unindex(n *node) {
	if m.departed[n.attr.Inode] == n {
		delete(m.departed, n.attr.Inode)
	}
	if m.files[n.attr.Inode] == n {
		delete(m.files, n.attr.Inode)
	}
}

// setName gives n a name in dir. A node that had the name loses it.
func (m *Mount) setName(dir *node, name string, n *node) *entry {
	f := dir.folder
	e := f.entries[name]
	if e == nil {
		e = &entry{dir: dir, name: name, position: m.newID()}
		f.entries[name] = e
		f.order = append(f.order, e)
	}
	if e.node != n {
		m.detachNode(e)
		e.node = n
		n.names = append(n.names, e)
		n.otherPath = ""
	}
	e.departed = false
	e.learned = m.newID()
	delete(f.absent, name)
	m.noteRepository(dir, name)
	return e
}

// removeName does nothing if dir has no such name.
func (m *Mount) removeName(dir *node, name string) {
	f := dir.folder
	e := f.entries[name]
	if e == nil {
		return
	}
	m.detachNode(e)
	delete(f.entries, name)
	if len(f.order) > 2*len(f.entries)+16 {
		f.order = slices.DeleteFunc(f.order, func(e *entry) bool { return e.node == nil })
	}
}

func (m *Mount) detachNode(e *entry) {
	n := e.node
	if n == nil {
		return
	}
	e.node = nil
	n.lastName = e.name
	n.names = slices.DeleteFunc(n.names, func(other *entry) bool { return other == e })
	if len(n.names) == 0 && (n.lookups == 0 || n.folder != nil) {
		m.unindex(n)
	}
}

// remember records that the kernel is being told of n.
func (m *Mount) remember(n *node) {
	if n.lookups == 0 {
		m.nodes[n.id] = n
	}
	n.lookups++
}

func (m *Mount) forget(f forgetOne) {
	n := m.nodes[f.Node]
	if n == nil || n == m.root {
		return
	}
	n.lookups -= min(f.Lookups, n.lookups)
	if n.lookups > 0 {
		return
	}
	delete(m.nodes, n.id)
	m.letGo(n)
	if n.folder != nil {
		m.prune(n)
	}
	if len(n.names) == 0 {
		m.unindex(n)
	} else if e := n.names[0]; e.departed && len(n.folder.entries) == 0 {
		m.removeName(e.dir, e.name)
	}
}

// letGo frees what a file has had because it might be open.
func (m *Mount) letGo(n *node) {
	m.release(n)
	for len(n.locks) > 0 {
		m.dropLocks(n, n.locks[0])
	}
	if n.copy != nil {
		n.copy.close()
		n.copy = nil
	}
	n.despiteMode = false
}

// prune drops the content of a folder that the kernel has forgotten, as it does when it is
// short of memory. What the host could not tell again stays, and so does what is in use.
func (m *Mount) prune(dir *node) {
	f := dir.folder
	for name, e := range f.entries {
		n := e.node
		if n.folder != nil && n.lookups == 0 {
			m.prune(n)
		}
		isNeeded := n.lookups > 0 || n.guestOnly || n.localOwner.IsSet ||
			n.folder != nil && len(n.folder.entries) > 0
		if !isNeeded {
			m.removeName(dir, name)
		}
	}
	clear(f.absent)
	f.complete = false
	f.isListed = false
	f.misses = 0
	delete(m.used, dir)
}
