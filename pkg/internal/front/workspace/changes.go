package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
)

// change is what happened to one file. Both sides have a path, even an absent one. Those
// differ only in a rename.
type change struct {
	old, new file
	// similarity is a percentage, for a rename.
	similarity int
}

func (c change) isRename() bool { return c.old.Path != c.new.Path }

func (c change) reversed() change { return change{old: c.new, new: c.old} }

// halves returns a rename as a deletion and an addition, and any other change as it is.
func (c change) halves() []change {
	if !c.isRename() {
		return []change{c}
	}
	return []change{{old: c.old, new: absent(c.old.Path)}, {old: absent(c.new.Path), new: c.new}}
}

func byNewPath(a, b change) int { return byPath(a.new, b.new) }

// unpaired returns changes without renames, in order of path.
func unpaired(changes []change) []change {
	if !slices.ContainsFunc(changes, change.isRename) {
		return changes
	}
	var all []change
	for _, c := range changes {
		all = append(all, c.halves()...)
	}
	slices.SortFunc(all, byNewPath)
	return all
}

func pathsOf(changes []change) []string {
	var paths []string
	for _, c := range unpaired(changes) {
		paths = append(paths, c.new.Path)
	}
	return paths
}

// differences yields the changes that lead from one base to another.
func differences(before, after []file) iter.Seq[change] {
	return func(yield func(change) bool) {
		olds, news := before, after
		for len(olds)+len(news) > 0 {
			var c change
			switch {
			case len(news) == 0 || (len(olds) > 0 && byPath(olds[0], news[0]) < 0):
				c = change{old: olds[0], new: absent(olds[0].Path)}
				olds = olds[1:]
			case len(olds) == 0 || olds[0].Path != news[0].Path:
				c = change{old: absent(news[0].Path), new: news[0]}
				news = news[1:]
			default:
				c = change{old: olds[0], new: news[0]}
				olds = olds[1:]
				news = news[1:]
			}
			if c.old.Version != c.new.Version && !yield(c) {
				return
			}
		}
	}
}

// pairRenames joins each deletion and addition that are one file's move.
func pairRenames(changes []change) ([]change, error) {
	var deleted, added []int
	for i, c := range changes {
		if c.new.Kind == manifest.Absent {
			deleted = append(deleted, i)
		} else if c.old.Kind == manifest.Absent {
			added = append(added, i)
		}
	}
	if len(deleted) == 0 || len(added) == 0 {
		return changes, nil
	}
	var sources, targets []patch.Candidate
	for _, i := range deleted {
		sources = append(sources, changes[i].old.candidate())
	}
	for _, i := range added {
		targets = append(targets, changes[i].new.candidate())
	}
	renames, err := patch.FindRenames(sources, targets)
	if err != nil {
		return nil, err
	}
	for _, rename := range renames {
		source, target := &changes[deleted[rename.Deleted]], &changes[added[rename.Added]]
		target.old = source.old
		target.similarity = rename.Similarity
		*source = change{}
	}
	return slices.DeleteFunc(changes, func(c change) bool { return c.new.Path == "" }), nil
}

// Changes are a fixed set of changes to a workspace, with their content.
type Changes struct {
	list []change
	// Notices say what is odd about the selection.
	Notices []string
}

// selected pairs the renames among changes in order of path, and keeps what some paths select.
// Either name selects a rename.
func selected(changes []change, paths Selection) (Changes, error) {
	changes, err := pairRenames(changes)
	if err != nil {
		return Changes{}, err
	}
	changes = slices.DeleteFunc(changes, func(c change) bool {
		return !paths.has(c.old.Path) && !paths.has(c.new.Path)
	})
	return Changes{list: changes, Notices: paths.explainUnused(changes)}, nil
}

// Len returns the number of changed files.
func (c Changes) Len() int { return len(c.list) }

// Digest stands for exactly these changes.
func (c Changes) Digest() string {
	sum := sha256.New()
	for _, half := range unpaired(c.list) {
		for _, f := range []file{half.old, half.new} {
			fmt.Fprintf(sum, "%s\x00%d %x\n", f.Path, f.Kind, f.Hash)
		}
	}
	return hex.EncodeToString(sum.Sum(nil))
}
