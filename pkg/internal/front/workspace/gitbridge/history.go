package gitbridge

import (
	"container/heap"
	"context"
	"errors"
	"fmt"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
)

// node is a commit of the host, without its text.
type node struct {
	id, tree gitobject.ID
	parents  []gitobject.ID
	time     int64
}

// history yields the commits that some tips reach, the newest first.
type history struct {
	store *gitstore.Store
	// shallow are the commits at which it ends.
	shallow map[gitobject.ID]bool
	seen    *gitstore.Set
	queue   commitQueue
}

func newHistory(store *gitstore.Store, shallow []gitobject.ID) *history {
	return &history{store: store, shallow: setOf(shallow), seen: store.NewSet()}
}

// historyOf returns the part of the repository's history that some tips reach.
func (r *hostRepository) historyOf(store *gitstore.Store, tips ...gitobject.ID) *history {
	history := newHistory(store, r.shallowCommits())
	history.pushTips(tips...)
	return history
}

func readNode(store *gitstore.Store, id gitobject.ID) (node, error) {
	commit, err := store.Commit(id)
	return node{id: id, tree: commit.Tree, parents: commit.Parents, time: commit.Time}, err
}

// push adds a commit, unless it has been added before.
func (h *history) push(id gitobject.ID) error {
	if h.seen.Has(id) {
		return nil
	}
	commit, err := readNode(h.store, id)
	if err != nil {
		return err
	}
	h.seen.Add(id)
	heap.Push(&h.queue, commit)
	return nil
}

// pushTips adds the commits that tips are or point at. It passes over any other.
func (h *history) pushTips(tips ...gitobject.ID) {
	for _, tip := range tips {
		if target, err := peel(h.store, tip); err == nil && target.kind == gitobject.TypeCommit {
			_ = h.push(target.id)
		}
	}
}

func (h *history) pop() node { return heap.Pop(&h.queue).(node) }

// parentsOf returns the parents that are part of the history.
func (h *history) parentsOf(commit node) []gitobject.ID {
	if h.shallow[commit.id] {
		return nil
	}
	return commit.parents
}

// reaches reports whether a commit is in the history. It looks only at the commits from the
// time since onwards, and goes on from there at the next call.
func (h *history) reaches(ctx context.Context, id gitobject.ID, since int64) bool {
	for !h.seen.Has(id) && len(h.queue) > 0 && h.queue[0].time >= since && ctx.Err() == nil {
		for _, parent := range h.parentsOf(h.pop()) {
			_ = h.push(parent) // what cannot be read is not reached
		}
	}
	return h.seen.Has(id)
}

// contains is reaches for the whole history, whatever the clocks of its commits said.
func (h *history) contains(ctx context.Context, id gitobject.ID) bool {
	const dawnOfTime = -1 << 63
	return h.store.Has(id) && h.reaches(ctx, id, dawnOfTime)
}

// commitQueue is a heap with the newest commit on top.
type commitQueue []node

func (q commitQueue) Len() int           { return len(q) }
func (q commitQueue) Less(i, j int) bool { return q[i].time > q[j].time }
func (q commitQueue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *commitQueue) Push(commit any)   { *q = append(*q, commit.(node)) }

func (q *commitQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// peeled is what a ref points at in the end.
type peeled struct {
	id   gitobject.ID
	kind gitobject.Type
	// tags are the annotated tags on the way.
	tags []gitobject.ID
}

func peel(store *gitstore.Store, id gitobject.ID) (peeled, error) {
	const maxTagDepth = 100
	var tags []gitobject.ID
	for range maxTagDepth {
		kind, err := store.Type(id)
		if err != nil {
			return peeled{}, fmt.Errorf("cannot read the object %s: %w", id, err)
		}
		if kind != gitobject.TypeTag {
			return peeled{id: id, kind: kind, tags: tags}, nil
		}
		tags = append(tags, id)
		content, err := store.Read(id, gitobject.TypeTag)
		if err != nil {
			return peeled{}, err
		}
		id, err = gitobject.ParseTag(store.Format(), content)
		if err != nil {
			return peeled{}, err
		}
	}
	return peeled{}, errors.New("tags point at tags without end")
}
