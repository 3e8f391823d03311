package ram

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// Writer saves a guest's RAM once, on top of an earlier save. It is not safe for concurrent use.
//
// The pages come from a Source, through CopyAhead and then Copy, or else all of them through Put.
// A page can come any number of times, and its last content counts.
type Writer struct {
	dir     string
	earlier []vm.PageFile
	// table is what a restore would give if the save ended now.
	table table
	// candidates are the pages that can differ from the table. All others are known to match it.
	candidates []bool
	// out is nil until the save has been planned.
	out *output
	// isPut marks the pages that have come through Put, and pending has those that wait to be written.
	isPut   []bool
	pending *batch
	// failure is the first error in writing. The table is ahead of the file from then on.
	failure atomic.Pointer[error]
}

// NewWriter begins a save of size bytes of RAM in dir. The caller has linked the files of earlier
// there, as far as they still exist. It is nil for a first save.
func NewWriter(dir string, size int64, earlier *vm.Pages, origin Origin) *Writer {
	w := &Writer{dir: dir, earlier: earlier.Stack()}
	w.table = loadTable(dir, w.earlier, pagesIn(size))
	w.candidates = origin.mayDiffer(w.table, dir)
	return w
}

const (
	// littleChange is a number of pages that takes less time to write than a pass takes to find them.
	littleChange = 8 << 20 / PageSize
	// caughtUp is a number of pages that is not worth another pass.
	caughtUp = 32 << 20 / PageSize
	// catchUpTimeLimit is how long CopyAhead goes on chasing a guest, after its first pass.
	catchUpTimeLimit = 3 * time.Second
)

// CopyAhead copies the RAM while the guest runs, so that Copy has little left to write. It does
// nothing if that is so already.
func (w *Writer) CopyAhead(ctx context.Context, source Source) error {
	if len(w.table.stack) > 0 {
		changed, err := w.estimateChange(ctx, source)
		if err != nil || changed <= littleChange {
			return err
		}
	}
	written, err := w.copyPass(ctx, source)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, catchUpTimeLimit)
	defer cancel()
	err = w.catchUp(limited, source, written)
	if limited.Err() != nil {
		return cmp.Or(w.Err(), ctx.Err())
	}
	return err
}

// catchUp makes more passes, as long as each has much less to write than the one before.
func (w *Writer) catchUp(ctx context.Context, source Source, before int64) error {
	for before > caughtUp {
		written, err := w.copyPass(ctx, source)
		if err != nil || written > before*3/4 {
			return err
		}
		before = written
	}
	return nil
}

// Copy brings the save up to date with a RAM that stands still.
func (w *Writer) Copy(ctx context.Context, source Source) error {
	_, err := w.copyPass(ctx, source)
	return err
}

// copyPass returns how many pages it wrote.
func (w *Writer) copyPass(ctx context.Context, source Source) (int64, error) {
	pass := &scan{source: source, wanted: w.candidates, addWritten: true}
	if w.out == nil {
		changes, err := w.survey(ctx, source)
		if err != nil {
			return 0, err
		}
		if err := w.begin(changes); err != nil {
			return 0, err
		}
		if changes != nil {
			// The survey has just looked at all the others.
			pass = &scan{source: source, wanted: changedPages(changes)}
		}
	}
	before := w.out.written.Load()
	err := pass.run(ctx, func() pageVisitor { return &batch{writer: w} })
	return w.out.written.Load() - before, err
}

// Put takes the content of the page at offset.
func (w *Writer) Put(offset int64, page []byte) error {
	if w.out == nil {
		if err := w.begin(nil); err != nil {
			return err
		}
	}
	if w.pending == nil {
		w.pending = &batch{writer: w}
		w.isPut = make([]bool, len(w.table.sums))
	}
	w.isPut[pagesIn(offset)] = true
	return w.pending.visit(pagesIn(offset), page)
}

// Err returns the error that has made the save fail, if writing has. After an error of
// a Source it returns nil, and the pages can still be given to Put.
func (w *Writer) Err() error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (w *Writer) fail(err error) error {
	if err != nil {
		w.failure.CompareAndSwap(nil, &err)
	}
	return err
}

// Finish closes the new files, without flushing them, and removes the earlier ones that
// the save does not need.
func (w *Writer) Finish() (*vm.Pages, error) {
	if w.pending != nil {
		_ = w.pending.finish() // Err reports it
	}
	if err := w.Err(); err != nil {
		return nil, err
	}
	if w.out == nil || slices.Contains(w.isPut, false) {
		return nil, errors.New("the hypervisor has left out some of the guest's RAM")
	}
	file, err := w.out.finish(w.table.sums)
	if err != nil {
		return nil, err
	}
	stack := w.table.stack
	if w.out.isImage || file.Count > 0 {
		stack = append(stack, file)
	}
	for _, other := range append(w.earlier, file) {
		if !slices.Contains(stack, other) {
			removeFile(w.dir, other)
		}
	}
	w.out = nil
	return &vm.Pages{Image: stack[0], Layers: stack[1:]}, nil
}

// Discard removes what a save that has not finished wrote.
func (w *Writer) Discard() {
	if w.out != nil {
		w.out.discard()
	}
}

// batch gathers the pages that differ from the table, and writes them together.
type batch struct {
	writer *Writer
	pages  []uint32
	data   []byte
}

func (b *batch) visit(page int, data []byte) error {
	w := b.writer
	content := sumOf(data)
	if content == w.table.sums[page] {
		return nil
	}
	w.table.sums[page] = content
	w.out.isListed[page] = true
	if content.isZero() && !w.out.isImage {
		return nil // the index alone says so
	}
	b.pages = append(b.pages, uint32(page))
	b.data = append(b.data, data...)
	if len(b.pages) < chunkPages {
		return nil
	}
	return b.finish()
}

func (b *batch) finish() error {
	err := b.writer.out.write(b.pages, b.data)
	b.pages = b.pages[:0]
	b.data = b.data[:0]
	return b.writer.fail(err)
}
