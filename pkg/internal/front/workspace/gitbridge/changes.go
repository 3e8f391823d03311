package gitbridge

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitfsck"
	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// A few trees can stand for endless paths, by naming each other many times.
const (
	maxPathLength = 4096
	// maxChangedBytes bounds the changed paths of all commits together. Each also counts changeCost.
	maxChangedBytes = 96 << 20
	changeCost      = 128
	// maxComparedBytes bounds the trees that are read.
	maxComparedBytes = 8 << 30
	// maxCheckedBytes bounds the files whose content is checked, all together.
	maxCheckedBytes = 64 << 20
)

// comparison is a folder of a new commit, beside that folder in each of its parents. A zero
// ID stands for a side that has no such folder.
type comparison struct {
	path    string
	tree    gitobject.ID
	parents []gitobject.ID
	// onlyLists is for the differences between a merge and one of its parents. They are listed,
	// but may come from another parent, and then are not the merge's own doing.
	onlyLists bool
}

// changes fetches and checks what commits change.
//
// Whatever a commit puts at a path must come from the guest, even if the host has an object
// of that id. Otherwise a guest could name a file that it was never given, and get the content
// with the next sync. The rest is inherited from a parent, so all is connected.
type changes struct {
	spool *spool
	// visit is told of each changed file. For a merge, its old side is that of some parent.
	visit func(fileChange)
	// submodules has the commits at which each submodule is pointed.
	submodules map[string][]gitobject.ID
	// files are the blobs to fetch.
	files []gitobject.ID
	// obeyed has a path for each of them that Git takes orders from, such as a .gitmodules.
	obeyed map[gitobject.TreeEntry]string

	changedBytes, comparedBytes int64
}

func newChanges(spool *spool) *changes {
	return &changes{
		spool:      spool,
		submodules: map[string][]gitobject.ID{},
		obeyed:     map[gitobject.TreeEntry]string{},
	}
}

// walk goes down level by level, so that all commits share one call for each.
func (c *changes) walk(ctx context.Context, level []comparison) error {
	for len(level) > 0 {
		if err := c.fetchTrees(ctx, level); err != nil {
			return err
		}
		var next []comparison
		for _, folder := range level {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			below, err := c.compare(folder)
			if err != nil {
				return err
			}
			next = append(next, below...)
		}
		level = next
	}
	if err := c.spool.fetch(ctx, gitobject.TypeBlob, c.files...); err != nil {
		return err
	}
	return c.checkObeyed()
}

func (c *changes) checkObeyed() error {
	checkedBytes := 0
	for entry, path := range c.obeyed {
		content, err := c.spool.read(entry.ID, gitobject.TypeBlob)
		if err != nil {
			return err
		}
		checkedBytes += len(content)
		if checkedBytes > maxCheckedBytes {
			return tooMuch("too many large files that Git obeys")
		}
		check := gitfsck.ContentCheck(entry.Name)
		if err := check(content); err != nil {
			return refused("in %.300q, %v", path, err)
		}
	}
	return nil
}

func (c *changes) fetchTrees(ctx context.Context, level []comparison) error {
	store := c.spool.store
	var ids []gitobject.ID
	for _, folder := range level {
		if !folder.onlyLists && !slices.Contains(folder.parents, folder.tree) {
			ids = append(ids, folder.tree)
		}
		// A partial clone may lack older trees.
		for _, id := range slices.Concat(folder.parents, []gitobject.ID{folder.tree}) {
			if !store.Has(id) {
				ids = append(ids, id)
			}
		}
	}
	ids = slices.DeleteFunc(ids, gitobject.ID.IsZero)
	known := len(c.spool.order)
	if err := c.spool.fetch(ctx, gitobject.TypeTree, ids...); err != nil {
		return err
	}
	for _, id := range c.spool.order[known:] {
		// The host's own history may have flaws that Git has long accepted.
		if store.Has(id) {
			continue
		}
		content, err := c.spool.read(id, gitobject.TypeTree)
		if err != nil {
			return err
		}
		if err := gitfsck.Tree(store.Format(), content); err != nil {
			return refused("the tree %s is unsound: %v", id, err)
		}
	}
	return nil
}

// readTree returns the entries of a tree by their names.
func (c *changes) readTree(id gitobject.ID) (map[string]gitobject.TreeEntry, error) {
	if id.IsZero() {
		return nil, nil
	}
	content, err := c.spool.read(id, gitobject.TypeTree)
	if err != nil {
		return nil, err
	}
	c.comparedBytes += int64(len(content))
	if c.comparedBytes > maxComparedBytes {
		return nil, tooMuch("too many versions of large folders")
	}
	entries, err := gitobject.ParseTree(id.Format(), content)
	byName := make(map[string]gitobject.TreeEntry, len(entries))
	for _, entry := range entries {
		byName[entry.Name] = entry
	}
	return byName, err
}

// compare notes the entries in which a folder differs from all its parents. It returns the
// folders among them.
func (c *changes) compare(folder comparison) (below []comparison, err error) {
	if slices.Contains(folder.parents, folder.tree) {
		return nil, nil
	}
	entries, err := c.readTree(folder.tree)
	if err != nil {
		return nil, err
	}
	if changeCost*len(entries)*len(folder.parents) > maxChangedBytes {
		return nil, tooMuch("a merge of too many large folders")
	}
	differences := map[string]*difference{}
	for name, entry := range entries {
		differences[name] = &difference{entry: entry}
	}
	for i, id := range folder.parents {
		parent, err := c.readTree(id)
		if err != nil {
			return nil, err
		}
		// Only what all parents have can be deleted, and so the first parent has it.
		for name := range parent {
			if _, remains := entries[name]; !remains && i == 0 {
				differences[name] = &difference{}
			}
		}
		for name, difference := range differences {
			if parent[name] == difference.entry {
				delete(differences, name)
			} else {
				difference.addParent(parent[name])
			}
		}
	}

	for name, difference := range differences {
		path := join(folder.path, name)
		if err := c.note(path, *difference, folder.onlyLists); err != nil {
			return nil, err
		}
		if subtree := treeOf(difference.entry); !slices.Contains(difference.parentTrees, subtree) {
			below = append(below, comparison{path, subtree, difference.parentTrees, folder.onlyLists})
		}
	}
	return below, nil
}

// difference is an entry that no parent has. It is the zero entry for one that was deleted.
type difference struct {
	entry gitobject.TreeEntry
	// parentTrees are the parents' folders of that name.
	parentTrees []gitobject.ID
	// parentFile is the file of that name that some parent has, if any.
	parentFile gitobject.TreeEntry
}

func (d *difference) addParent(entry gitobject.TreeEntry) {
	d.parentTrees = append(d.parentTrees, treeOf(entry))
	if isFile(entry) {
		d.parentFile = entry
	}
}

// isFile is also true of a link and of a submodule.
func isFile(entry gitobject.TreeEntry) bool {
	return entry.Name != "" && entry.Mode != gitobject.ModeTree
}

func treeOf(entry gitobject.TreeEntry) gitobject.ID {
	if entry.Mode != gitobject.ModeTree {
		return gitobject.ID{}
	}
	return entry.ID
}

func (c *changes) note(path string, difference difference, onlyLists bool) error {
	entry := difference.entry
	c.changedBytes += int64(len(path) + changeCost*len(difference.parentTrees))
	if len(path) > maxPathLength {
		return tooMuch("a path of more than %d bytes", maxPathLength)
	}
	// No later workspace could have a history with such a path.
	if strings.Count(path, "/") >= pathfilter.MaxDepth {
		return tooMuch("folders that are nested more than %d deep", pathfilter.MaxDepth)
	}
	if c.changedBytes > maxChangedBytes {
		return tooMuch("too many changes")
	}
	if !isFile(entry) && !isFile(difference.parentFile) {
		return nil
	}
	change := fileChange{path: path, old: difference.parentFile}
	if isFile(entry) {
		change.new = entry
	}
	c.visit(change)
	switch {
	case onlyLists:
	case c.spool.place.leavesOut(path):
		return changesLeftOut(path)
	case entry.Mode == gitobject.ModeSubmodule:
		c.submodules[path] = append(c.submodules[path], entry.ID)
	case isFile(entry):
		c.files = append(c.files, entry.ID)
		if gitfsck.ContentCheck(entry.Name) != nil {
			c.obeyed[entry] = path
		}
	}
	return nil
}

func changesLeftOut(path string) error {
	return errdefs.New(api.CodeDenied, "a commit of the guest changes %.300q, which the workspace leaves out", path).
		WithHint("Take that change out of the commits in the guest. " + applyFilesHint)
}
