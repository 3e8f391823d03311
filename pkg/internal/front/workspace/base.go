package workspace

import (
	"reflect"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// base is a list of files and links, in the order of pathfilter.Compare.
type base = list

// maxPacks bounds the packs of a base, to which each apply and sync adds one.
const maxPacks = 8

func byPath(a, b file) int { return pathfilter.Compare(a.Path, b.Path) }

// find returns what a base has at a path.
func (l *list) find(path string) file {
	if i, found := slices.BinarySearchFunc(l.files, absent(path), byPath); found {
		return l.files[i]
	}
	return absent(path)
}

// movedBy returns the base after some changes have been carried across.
func (l *list) movedBy(changes []change) base {
	var updates []file
	for _, c := range unpaired(changes) {
		updates = append(updates, c.new)
	}
	slices.SortFunc(updates, byPath)

	moved := *l
	moved.files = make([]file, 0, len(l.files)+len(updates))
	rest := l.files
	for _, update := range updates {
		i, found := slices.BinarySearchFunc(rest, update, byPath)
		moved.files = append(moved.files, rest[:i]...)
		if found {
			i++
		}
		rest = rest[i:]
		if update.Kind != manifest.Absent {
			moved.files = append(moved.files, update)
		}
	}
	moved.files = append(moved.files, rest...)
	return moved
}

// sameSurroundings reports whether two bases were made with the same repositories, and the same
// ignore rules from outside.
func (l *list) sameSurroundings(other base) bool {
	return l.Git == other.Git && reflect.DeepEqual(l.Outside, other.Outside)
}

// stagedBase is a new base that is stored, and that no VM has yet.
type stagedBase struct {
	base   base
	record vm.Workspace
	paths  []string
}

func (w *Workspace) stageBase(next base) (stagedBase, error) {
	// The first pack has the whole tree as it was at first, so only the others are joined.
	if len(next.frozen) >= maxPacks {
		next.frozen = next.frozen[:1]
	}
	staged := stagedBase{record: w.Record}
	staged.record.Base = vm.NewID() + ".base"
	path := w.stage.Path(staged.record.Base)
	if err := w.packs.writeList(path, &next); err != nil {
		return staged, err
	}
	staged.base = next
	staged.record.Packs = next.Packs
	staged.paths = []string{path}
	for _, p := range next.frozen {
		if !slices.Contains(w.Record.Packs, p.name()) {
			staged.paths = append(staged.paths, p.file.Name())
		}
	}
	return staged, nil
}

// commitBase gives a staged base to a VM, which has the one that it was made from.
func (w *Workspace) commitBase(v *store.VM, s stagedBase) error {
	if v.Role == store.Kept {
		for _, path := range s.paths {
			if err := hostfs.Sync(path); err != nil {
				return err
			}
		}
	}
	if err := v.SetWorkspace(&s.record, s.paths...); err != nil {
		return err
	}
	w.Record = s.record
	w.base = s.base
	return nil
}

// saveBase gives a VM a new base.
func (w *Workspace) saveBase(v *store.VM, next base) error {
	staged, err := w.stageBase(next)
	if err != nil {
		return err
	}
	return w.commitBase(v, staged)
}
