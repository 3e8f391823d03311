package ram

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// change is how a page of the guest differs from the table.
type change uint8

const (
	unchanged change = iota
	overwritten
	zeroed
	// moved is a page that has not changed, but whose file the save does without.
	moved
)

func changedPages(changes []change) []bool {
	isChanged := make([]bool, len(changes))
	for page, change := range changes {
		isChanged[page] = change != unchanged
	}
	return isChanged
}

// survey returns the change of each page, and writes nothing. A first save needs none.
func (w *Writer) survey(ctx context.Context, source Source) ([]change, error) {
	if len(w.table.stack) == 0 {
		return nil, nil
	}
	s := surveyor{sums: w.table.sums, changes: make([]change, len(w.table.sums))}
	pass := &scan{source: source, wanted: w.candidates, addWritten: true}
	err := pass.run(ctx, func() pageVisitor { return s })
	return s.changes, err
}

// estimateChange returns about how many pages differ from the table, from a small part of the RAM.
func (w *Writer) estimateChange(ctx context.Context, source Source) (int, error) {
	const oneIn = 32
	s := surveyor{sums: w.table.sums, changes: make([]change, len(w.table.sums))}
	pass := &scan{source: source, wanted: w.candidates, addWritten: true, skipped: oneIn - 1}
	err := pass.run(ctx, func() pageVisitor { return s })
	found := 0
	for _, change := range s.changes {
		if change != unchanged {
			found++
		}
	}
	return found * oneIn, err
}

type surveyor struct {
	sums    []sum
	changes []change
}

func (s surveyor) visit(page int, data []byte) error {
	switch content := sumOf(data); {
	case content == s.sums[page]:
	case content.isZero():
		s.changes[page] = zeroed
	default:
		s.changes[page] = overwritten
	}
	return nil
}

func (surveyor) finish() error { return nil }

// begin plans the save and creates its file. changes is nil if they are not known.
func (w *Writer) begin(changes []change) (err error) {
	p := makePlan(w.table.use(changes))
	storeAgain := func(page int) {
		w.candidates[page] = true
		if changes != nil {
			changes[page] = moved
		}
	}
	if p.newImage {
		w.table.dropAll(storeAgain)
	} else {
		w.table.dropLayers(p.dropped, storeAgain)
	}
	w.out, err = createOutput(w.dir, len(w.table.sums), p.newImage)
	return w.fail(err)
}

// use returns how much of each file is live, and how many pages have been overwritten.
func (t table) use(changes []change) (files []fileUse, changed int) {
	for _, file := range t.stack {
		files = append(files, fileUse{stored: pagesIn(file.Size)})
	}
	for page, content := range t.sums {
		switch {
		case changes != nil && changes[page] == overwritten:
			changed++
		case changes != nil && changes[page] == zeroed:
		case !content.isZero():
			files[t.owners[page]].live++
		}
	}
	return files, changed
}

// dropAll empties the table. It calls storeAgain for each page that was not zero.
func (t *table) dropAll(storeAgain func(page int)) {
	for page, content := range t.sums {
		if !content.isZero() {
			storeAgain(page)
			t.sums[page] = sum{}
		}
	}
	t.stack = nil
}

// unknown is a checksum that no page is expected to have.
var unknown = sum{low: 1}

// dropLayers takes layers out of the table, and calls storeAgain for each page that one of them
// supplied. That includes zero pages, since the files below have older content for those.
func (t *table) dropLayers(places []int, storeAgain func(page int)) {
	isDropped := make([]bool, len(t.stack))
	var kept []vm.PageFile
	for place, file := range t.stack {
		isDropped[place] = slices.Contains(places, place)
		if !isDropped[place] {
			kept = append(kept, file)
		}
	}
	for page, owner := range t.owners {
		if isDropped[owner] {
			storeAgain(page)
			t.sums[page] = unknown
		}
	}
	t.stack = kept
}
