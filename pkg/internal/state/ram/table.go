package ram

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// table is what a stack of files holds, page by page.
type table struct {
	// stack has the image and then the layers. It is empty if there is no image.
	stack []vm.PageFile
	sums  []sum
	// owners has the place in stack of the topmost file that has each page.
	owners []uint16
}

// loadTable reads the indexes of a stack in dir. It leaves out any file that is missing or
// has been changed: the pages that only it had will then differ, and be stored again.
func loadTable(dir string, stack []vm.PageFile, pages int) table {
	t := table{sums: make([]sum, pages), owners: make([]uint16, pages)}
	for i, file := range stack {
		if !isAsSealed(dir, file) {
			if i == 0 {
				return t // layers are of no use without their image
			}
			continue
		}
		owner := uint16(len(t.stack))
		err := readIndex(dir, file, pages, func(e entry) error {
			t.sums[e.page] = e.sum
			t.owners[e.page] = owner
			return nil
		})
		if err != nil {
			// Some of its entries are in the table by now, so start again without it.
			if i == 0 {
				return loadTable(dir, nil, pages)
			}
			return loadTable(dir, slices.Delete(slices.Clone(stack), i, i+1), pages)
		}
		t.stack = append(t.stack, file)
	}
	return t
}

func isAsSealed(dir string, file vm.PageFile) bool {
	info, err := os.Stat(filepath.Join(dir, file.Data))
	return err == nil && info.Size() == file.Size && info.ModTime().Unix() == file.Sealed
}

// Origin is what a guest's RAM held when its hypervisor started. Each page that Source.Written does
// not report still has that content.
type Origin struct {
	// Stack is empty for a guest that booted, whose RAM was zero. Only its indexes are needed, in Dir.
	Stack []vm.PageFile
	Dir   string
	// Unknown says that the RAM came from an image without an index.
	Unknown bool
}

// mayDiffer returns, for each page, whether the origin and the table can have different content.
// They cannot if the page is only in files that both have.
func (o Origin) mayDiffer(t table, tableDir string) []bool {
	differs := make([]bool, len(t.sums))
	markPagesOf := func(dir string, stack, except []vm.PageFile) error {
		for _, file := range stack {
			if slices.Contains(except, file) {
				continue
			}
			err := readIndex(dir, file, len(differs), func(e entry) error {
				differs[e.page] = true
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	isKnown := !o.Unknown &&
		markPagesOf(o.Dir, o.Stack, t.stack) == nil &&
		markPagesOf(tableDir, t.stack, o.Stack) == nil
	if !isKnown {
		return slices.Repeat([]bool{true}, len(differs))
	}
	return differs
}
