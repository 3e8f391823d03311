package ext4

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	maxSymlinkHops = 40
	maxLinks       = 65000
)

// tree is the name space of the file system under construction.
type tree struct {
	root    *inode
	layer   uint32
	entries int
}

// entry is one name of an inode.
type entry struct {
	node *inode
	// layer is the last layer that added this name or anything below it.
	layer uint32
}

func newTree() tree { return tree{root: newDir(0o755, timestamp{})} }

func splitPath(name string) (parent, base string) {
	return path.Split(path.Clean("/" + name))
}

// find returns what has the given name, or nil, like lstat.
func (t *tree) find(name string) *inode {
	parent, base := splitPath(name)
	dir := t.follow(parent)
	if dir == nil || base == "" {
		return dir
	}
	return dir.children[base].node
}

// follow returns what name leads to, or nil, like stat.
func (t *tree) follow(name string) *inode {
	names, err := t.resolve(name)
	if err != nil {
		return nil
	}
	node := t.root
	for _, name := range names {
		node = node.children[name].node
		if node == nil {
			return nil
		}
	}
	return node
}

// resolve returns the components of name with every symbolic link expanded.
// They need not exist.
func (t *tree) resolve(name string) ([]string, error) {
	var (
		names []string
		nodes = []*inode{t.root} // nodes[i] is what names[:i] leads to, or nil
		hops  int
	)
	truncate := func(depth int) {
		names = names[:depth]
		nodes = nodes[:depth+1]
	}
	for rest := name; rest != ""; {
		var next string
		next, rest, _ = strings.Cut(rest, "/")
		var node *inode
		if dir := nodes[len(names)]; dir != nil {
			node = dir.children[next].node
		}
		isLink := node != nil && node.target != ""
		switch {
		case next == "" || next == ".":
		case next == "..":
			truncate(max(len(names)-1, 0)) // The root is its own parent.
		case !isLink:
			names = append(names, next)
			nodes = append(nodes, node)
		case hops == maxSymlinkHops:
			return nil, errdefs.New(api.CodeInvalidArgument, "its path has a loop of symbolic links")
		default:
			hops++
			rest = node.target + "/" + rest
			if path.IsAbs(rest) {
				truncate(0)
			}
		}
	}
	return names, nil
}

// put gives node a name.
func (t *tree) put(name string, node *inode) error {
	parent, base := splitPath(name)
	if base == "" {
		if !node.isDir() {
			return errdefs.New(api.CodeInvalidArgument, "the root must be a folder")
		}
		node.children = t.root.children
		t.root = node
		return nil
	}
	dir, err := t.makeDirs(parent, node.mtime)
	if err != nil {
		return err
	}
	if old := dir.children[base].node; old != nil && old.isDir() && node.isDir() {
		node.children = old.children
	}
	return t.link(dir, base, node)
}

// makeDirs returns the folder that name leads to, making what is missing.
func (t *tree) makeDirs(name string, when timestamp) (*inode, error) {
	names, err := t.resolve(name)
	if err != nil {
		return nil, err
	}
	dir := t.root
	for _, name := range names {
		node := dir.children[name].node
		if node == nil {
			node = newDir(0o755, when)
		}
		if !node.isDir() {
			return nil, errdefs.New(api.CodeInvalidArgument, "its parent %q is not a folder", name)
		}
		if err := t.link(dir, name, node); err != nil {
			return nil, err
		}
		dir = node
	}
	return dir, nil
}

// link enters node in dir, and marks the entry as the current layer's.
func (t *tree) link(dir *inode, name string, node *inode) error {
	old := dir.children[name]
	if old == (entry{node, t.layer}) {
		return nil
	}
	if len(name) > maxName || strings.ContainsRune(name, 0) {
		return errdefs.New(api.CodeInvalidArgument,
			"a name may have at most %d bytes, none of them NUL", maxName)
	}
	if old.node != node {
		// A long target takes the memory of several entries.
		t.entries += 1 + len(node.target)/256
		if t.entries > MaxEntries {
			return errdefs.New(api.CodeLimitExceeded,
				"a file system may be built from at most %d entries", MaxEntries)
		}
	}
	// name is a slice of a whole path, which would stay in memory without the clone.
	dir.children[strings.Clone(name)] = entry{node, t.layer}
	return nil
}

// removeLower deletes name and all below it, except for what the current layer has added.
func (t *tree) removeLower(dir *inode, name string) {
	found, ok := dir.children[name]
	if !ok || found.layer < t.layer {
		delete(dir.children, name)
		return
	}
	for child := range found.node.children {
		t.removeLower(found.node, child)
	}
}

// numberInodes counts links and numbers the inodes that still have a name, a folder's
// children together. Inode n is at index n-1, and reserved ones are nil.
func (t *tree) numberInodes() ([]*inode, error) {
	inodes := make([]*inode, firstInode-1)
	t.root.number = rootInode
	t.root.links = 1
	inodes[rootInode-1] = t.root
	// The list grows during the loop, which makes this a breadth-first walk.
	for i := 0; i < len(inodes); i++ {
		dir := inodes[i]
		if dir == nil || !dir.isDir() {
			continue
		}
		dir.links++ // for "."
		for _, name := range slices.Sorted(maps.Keys(dir.children)) {
			node := dir.children[name].node
			if node.number == 0 {
				inodes = append(inodes, node)
				node.number = uint32(len(inodes))
			}
			node.links++
			if node.links > maxLinks {
				return nil, errdefs.New(api.CodeLimitExceeded,
					"%q has more than %d hard links", name, maxLinks)
			}
			if node.isDir() {
				dir.links++ // for its ".."
			}
		}
	}
	return inodes, nil
}
