package patch

import (
	"cmp"
	"path"
	"slices"
)

// Candidate is a file that may be one end of a rename.
type Candidate struct {
	Side
	// ContentID is equal for equal contents, as a hash is. It is empty if it is not known.
	ContentID string
}

// Rename pairs two candidates.
type Rename struct {
	// Deleted and Added are indexes into the arguments of FindRenames.
	Deleted, Added int
	SameContent    bool
	// Similarity is a percentage. Only the same content has 100.
	Similarity int
}

// FindRenames pairs deleted files with added ones, in the order of added. It pairs equal
// contents first, which reads nothing, and then files that share at least half their
// content. It pairs no empty file, and a link only with a link to the same target.
//
// The search for similar files is bounded. One that it does not reach stays a deletion
// and an addition, which makes a longer patch with the same effect.
func FindRenames(deleted, added []Candidate) ([]Rename, error) {
	p := &pairing{
		deleted: deleted, deletedIsPaired: make([]bool, len(deleted)),
		added: added, addedIsPaired: make([]bool, len(added)),
	}
	// Of several equal files, the one that kept its name is the likeliest.
	p.pairEqual(path.Base)
	p.pairEqual(func(string) string { return "" })
	if err := p.pairSimilar(); err != nil {
		return nil, err
	}
	slices.SortFunc(p.renames, func(a, b Rename) int { return cmp.Compare(a.Added, b.Added) })
	return p.renames, nil
}

type pairing struct {
	deleted, added                 []Candidate
	deletedIsPaired, addedIsPaired []bool
	renames                        []Rename
}

// pair records a rename, unless one of its files has one already.
func (p *pairing) pair(rename Rename) {
	if p.deletedIsPaired[rename.Deleted] || p.addedIsPaired[rename.Added] {
		return
	}
	p.deletedIsPaired[rename.Deleted] = true
	p.addedIsPaired[rename.Added] = true
	p.renames = append(p.renames, rename)
}

// pairEqual pairs files with the same content, whose paths have the same namePart.
func (p *pairing) pairEqual(namePart func(path string) string) {
	type key struct {
		contentID, name string
		isLink          bool
	}
	keyOf := func(c Candidate) key { return key{c.ContentID, namePart(c.Path), c.isLink()} }

	waiting := map[key][]int{}
	for i, file := range p.deleted {
		if !p.deletedIsPaired[i] && file.Size > 0 && file.ContentID != "" {
			k := keyOf(file)
			waiting[k] = append(waiting[k], i)
		}
	}
	for i, file := range p.added {
		k := keyOf(file)
		if sources := waiting[k]; len(sources) > 0 && !p.addedIsPaired[i] {
			p.pair(Rename{Deleted: sources[0], Added: i, SameContent: true, Similarity: 100})
			waiting[k] = sources[1:]
		}
	}
}
