package ram

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// ErrDamaged is wrapped by the error for a file that is missing, or is not what was saved.
var ErrDamaged = errors.New("its files are damaged")

// ContentError is the ErrDamaged of a file that is there, but is not what was saved.
type ContentError struct {
	File string
	how  string
}

func (e ContentError) Error() string { return fmt.Sprintf("%v: %s %s", ErrDamaged, e.File, e.how) }
func (e ContentError) Unwrap() error { return ErrDamaged }

func damaged(name, how string) error { return ContentError{File: name, how: how} }

// missing is the fault of one bundle, and not of the others that share the file.
func missing(name string) error { return fmt.Errorf("%w: %s is missing", ErrDamaged, name) }

// sampleSize is how many pages of a memory a restore checks, at the least.
const sampleSize = 64

// sampleOfFile returns how many pages to check of the file at a place in a stack of so many files.
func sampleOfFile(place, files int) int {
	if place == 0 {
		return sampleSize
	}
	return 1 + sampleSize/files
}

// sampler picks entries at even steps, from a random one on.
type sampler struct{ step, untilNext int }

func newSampler(entries, wanted int) *sampler {
	step := max(entries/wanted, 1)
	return &sampler{step: step, untilNext: rand.IntN(step)}
}

func (s *sampler) takesNext() bool {
	if s.untilNext > 0 {
		s.untilNext--
		return false
	}
	s.untilNext = s.step - 1
	return true
}

// Check is the quick test of a saved memory in dir that comes before a restore. It checks every
// size and every index, and a sample of the pages. A file that has been written to, or copied,
// since it was saved is checked whole.
func Check(ctx context.Context, dir string, memory *vm.Memory) error {
	if err := checkState(ctx, dir, memory, false, io.Discard); err != nil {
		return err
	}
	if err := checkUnsummedImage(dir, memory); err != nil {
		return err
	}
	stack := memory.Pages.Stack()
	for i := range stack {
		sample := sampleOfFile(i, len(stack))
		if err := checkerOf(dir, memory, i, nil).check(ctx, sample); err != nil {
			return err
		}
	}
	return nil
}

// checkUnsummedImage checks all that can be checked of a RAM image of the first release.
func checkUnsummedImage(dir string, memory *vm.Memory) error {
	if memory.RAM == "" {
		return nil
	}
	image, _, err := openSized(dir, memory.RAM, memory.RAMSize())
	if err != nil {
		return err
	}
	return image.Close()
}

func pagesIn(size int64) int { return int(size / PageSize) }

// openSized opens a saved file, which must have the given size.
func openSized(dir, name string, size int64) (*os.File, fs.FileInfo, error) {
	file, err := os.Open(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, missing(name)
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Size() != size {
		err = damaged(name, fmt.Sprintf("has %d bytes in place of %d", info.Size(), size))
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// seal sets a finished file's modification time a little into the past, and returns it.
// Any later write moves it, even on a file system that counts in steps of two seconds.
func seal(path string) (int64, error) {
	sealed := time.Now().Truncate(2 * time.Second).Add(-2 * time.Second)
	return sealed.Unix(), os.Chtimes(path, time.Time{}, sealed)
}

// reseal gives a file that has proved whole the time of its seal again, so that the next
// check is a quick one. A failure costs only time.
func reseal(file *os.File, sealed int64) {
	_ = os.Chtimes(file.Name(), time.Time{}, time.Unix(sealed, 0))
}

// breakSeal makes every later check of a file read all of it.
func breakSeal(file *os.File) { _ = os.Chtimes(file.Name(), time.Time{}, time.Now()) }

// fileChecker checks one image or layer against its index.
type fileChecker struct {
	dir     string
	file    vm.PageFile
	pages   int
	isImage bool
	// progress, if it is set, gets all that a check of the whole file reads.
	progress io.Writer
}

// checkerOf returns the checker of the file at a place in a memory's stack.
func checkerOf(dir string, memory *vm.Memory, place int, progress io.Writer) fileChecker {
	return fileChecker{
		dir:      dir,
		file:     memory.Pages.Stack()[place],
		pages:    pagesIn(memory.RAMSize()),
		isImage:  place == 0,
		progress: progress,
	}
}

// check reads about sample pages, or all of them if the file has lost its seal.
func (c fileChecker) check(ctx context.Context, sample int) error {
	data, info, err := openSized(c.dir, c.file.Data, c.file.Size)
	if err != nil {
		return err
	}
	defer data.Close()
	if info.ModTime().Unix() != c.file.Sealed {
		return c.checkWhole(ctx, data)
	}
	sampler := newSampler(c.file.Count, sample)
	page := make([]byte, PageSize)
	err = c.readIndex(func(e entry) error {
		if !sampler.takesNext() {
			return nil
		}
		return readPage(data, e, page)
	})
	if isWrongContent(err) {
		// The next sample could miss what this one has found.
		breakSeal(data)
	}
	return err
}

func (c fileChecker) readIndex(visit func(entry) error) error {
	err := readIndex(c.dir, c.file, c.pages, visit)
	if errors.Is(err, fs.ErrNotExist) {
		return missing(c.file.Index)
	}
	return err
}

// readPage fills page with the content that an entry stands for, and checks it.
func readPage(data *os.File, e entry, page []byte) error {
	if e.sum.isZero() {
		clear(page)
		return nil
	}
	_, err := data.ReadAt(page, int64(e.slot)*PageSize)
	if err != nil && !isCutShort(err) {
		return err
	}
	if err != nil || sumOf(page) != e.sum {
		return wrongPage(data, e.slot)
	}
	return nil
}

// isCutShort tells a file that ends too soon from a failure to read it, which may pass.
func isCutShort(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func wrongPage(data *os.File, slot uint32) error {
	how := fmt.Sprintf("has other content than was saved, at byte %d", int64(slot)*PageSize)
	return damaged(filepath.Base(data.Name()), how)
}
