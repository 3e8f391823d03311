package gitbridge

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
)

// This file compares a branch's head with its base, the host's commit that it builds on.

// fileChange is a path at which two commits differ. A side without a file has the zero entry.
type fileChange struct {
	path     string
	old, new gitobject.TreeEntry
}

// findBase returns the nearest of the host's commits that the new ones have as parents. Of several
// that are equally near it prefers one in the host's HEAD, which the person knows, and then the
// newest. It is the zero node for a history of the guest's own.
func (b *Branch) findBase(ctx context.Context, parents []gitobject.ID) (node, error) {
	store := b.spool.store
	var candidates []node
	older := b.repository.historyOf(store)
	for _, id := range parents {
		commit, err := readNode(store, id)
		if err != nil {
			return node{}, err
		}
		candidates = append(candidates, commit)
		older.pushTips(older.parentsOf(commit)...)
	}
	if len(candidates) == 0 {
		return node{}, nil
	}
	if len(candidates) == 1 {
		return candidates[0], nil
	}

	candidates = slices.DeleteFunc(candidates, func(commit node) bool { return older.contains(ctx, commit.id) })
	slices.SortStableFunc(candidates, func(a, b node) int { return cmp.Compare(b.time, a.time) })
	head, err := b.repository.Head()
	if err != nil {
		return node{}, err
	}
	checkedOut := b.repository.historyOf(store, head.ID)
	inHead := slices.IndexFunc(candidates, func(commit node) bool { return checkedOut.contains(ctx, commit.id) })
	return candidates[max(inHead, 0)], context.Cause(ctx)
}

// netChanges returns the files in which the head differs from the base, sorted.
//
// It refuses what is left out. A merge could change that unnoticed, by taking the side of a
// parent that has an older version of it, or none.
func (b *Branch) netChanges(ctx context.Context) ([]fileChange, error) {
	var list []fileChange
	changes := newChanges(b.spool)
	changes.visit = func(change fileChange) { list = append(list, change) }
	top := comparison{tree: b.headTree, parents: []gitobject.ID{b.baseTree}, onlyLists: true}
	if err := changes.walk(ctx, []comparison{top}); err != nil {
		return nil, err
	}
	slices.SortFunc(list, func(a, b fileChange) int { return strings.Compare(a.path, b.path) })
	for _, change := range list {
		if b.spool.place.leavesOut(change.path) {
			return nil, changesLeftOut(change.path)
		}
	}
	return list, nil
}

// Files returns the net change from Base to Head, sorted by path, for patch.WriteForReading. It
// lacks what one commit adds and a later one takes back, which ChangedPaths has. A rename is a
// deletion and an addition, and a submodule is a file with the line "Subproject commit ID".
//
// The contents can be read until Close, by one goroutine.
func (b *Branch) Files(ctx context.Context) ([]patch.File, error) {
	list, err := b.netChanges(ctx)
	if err != nil {
		return nil, err
	}
	// A partial clone may lack older content that the guest has.
	var lacking []gitobject.ID
	for _, change := range list {
		for _, entry := range []gitobject.TreeEntry{change.old, change.new} {
			if isFile(entry) && entry.Mode != gitobject.ModeSubmodule && !b.spool.store.Has(entry.ID) {
				lacking = append(lacking, entry.ID)
			}
		}
	}
	if err := b.spool.fetch(ctx, gitobject.TypeBlob, lacking...); err != nil {
		return nil, err
	}

	files := make([]patch.File, len(list))
	for i, change := range list {
		files[i].SameContent = change.old.ID == change.new.ID &&
			(change.old.Mode == gitobject.ModeSubmodule) == (change.new.Mode == gitobject.ModeSubmodule)
		files[i].Old, err = b.side(change.path, change.old)
		if err != nil {
			return nil, err
		}
		files[i].New, err = b.side(change.path, change.new)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (b *Branch) side(path string, entry gitobject.TreeEntry) (patch.Side, error) {
	if !isFile(entry) {
		return patch.Side{Path: path}, nil
	}
	if entry.Mode == gitobject.ModeSubmodule {
		line := []byte("Subproject commit " + entry.ID.String() + "\n")
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(line)), nil }
		return patch.Side{Path: path, Mode: patch.ModeFile, Size: int64(len(line)), Open: open}, nil
	}
	size, err := b.spool.sizeOf(entry.ID)
	open := func() (io.ReadCloser, error) { return b.spool.open(entry.ID) }
	return patch.Side{Path: path, Mode: uint32(entry.Mode), Size: size, Open: open}, err
}
