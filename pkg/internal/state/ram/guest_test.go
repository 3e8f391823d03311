package ram

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// failer is what a plain test and a property test have in common.
type failer interface {
	Helper()
	Fatal(args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// guest plays a hypervisor and its supervisor: it has a RAM, and saves it into folders under root.
type guest struct {
	root    string
	ram     []byte
	written []bool
	origin  Origin
	// last is its latest save, or the one that it came from.
	last *Saved

	// readsLeft makes Read fail once it is used up, if failsReads is set.
	failsReads bool
	readsLeft  atomic.Int64
	bytesRead  atomic.Int64
}

var errUnreadable = errors.New("the RAM cannot be read")

func boot(root string, pages int) *guest {
	return &guest{root: root, ram: make([]byte, pages*PageSize), written: make([]bool, pages)}
}

// restore starts a guest on a flat image of saved, or else on its image with the layers loaded on top.
func restore(t failer, root string, saved Saved, isFlat bool) *guest {
	t.Helper()
	g := boot(root, pagesIn(saved.Pages.Image.Size))
	g.last = &saved
	g.origin = Origin{Dir: saved.Dir, Stack: saved.Pages.Stack()}
	if isFlat {
		g.ram = flatten(t, saved)
		return g
	}
	g.origin.Stack = g.origin.Stack[:1]
	var err error
	g.ram, err = os.ReadFile(filepath.Join(saved.Dir, saved.Pages.Image.Data))
	must(t, err)
	must(t, saved.Patches(func(offset int64, page []byte) error {
		copy(g.ram[offset:], page)
		g.written[pagesIn(offset)] = true
		return nil
	}))
	return g
}

func flatten(t failer, saved Saved) []byte {
	t.Helper()
	out, err := os.CreateTemp(saved.Dir, "flat")
	must(t, err)
	defer os.Remove(out.Name())
	defer out.Close()
	must(t, saved.Flatten(context.Background(), out))
	content, err := os.ReadFile(out.Name())
	must(t, err)
	return content
}

// fill gives count pages from first on a content that depends on value and on the page. 0 makes them zero.
func (g *guest) fill(first, count int, value uint32) {
	for page := first; page < first+count; page++ {
		word := binary.LittleEndian.AppendUint32(nil, value*uint32(page+1))
		copy(g.ram[page*PageSize:], bytes.Repeat(word, PageSize/len(word)))
		g.written[page] = true
	}
}

func (g *guest) Written(offset int64, pages []bool) error {
	for i := range pages {
		pages[i] = pages[i] || g.written[pagesIn(offset)+i]
	}
	return nil
}

func (g *guest) Read(offset int64, data []byte) error {
	if g.failsReads && g.readsLeft.Add(-1) < 0 {
		return errUnreadable
	}
	g.bytesRead.Add(int64(copy(data, g.ram[offset:])))
	return nil
}

// beginSave links the files of the last save into a new folder, all but those named in lost.
func (g *guest) beginSave(t failer, lost ...string) *Writer {
	t.Helper()
	dir, err := os.MkdirTemp(g.root, "save")
	must(t, err)
	var earlier *vm.Pages
	if g.last != nil {
		earlier = &g.last.Pages
	}
	for _, name := range earlier.Files() {
		if !slices.Contains(lost, name) {
			must(t, os.Link(filepath.Join(g.last.Dir, name), filepath.Join(dir, name)))
		}
	}
	return NewWriter(dir, int64(len(g.ram)), earlier, g.origin)
}

func (g *guest) putAll(t failer, w *Writer) {
	t.Helper()
	for offset := 0; offset < len(g.ram); offset += PageSize {
		must(t, w.Put(int64(offset), g.ram[offset:offset+PageSize]))
	}
}

func (g *guest) finishSave(t failer, w *Writer) Saved {
	t.Helper()
	pages, err := w.Finish()
	must(t, err)
	g.last = &Saved{Dir: w.dir, Pages: *pages}
	return *g.last
}

func (g *guest) save(t failer) Saved {
	t.Helper()
	w := g.beginSave(t)
	must(t, w.Copy(context.Background(), g))
	return g.finishSave(t, w)
}

// asMemory adds a state file to a saved RAM of whole MiB.
func asMemory(t failer, saved Saved, stateSize int) *vm.Memory {
	t.Helper()
	memory := &vm.Memory{State: "state", Pages: &saved.Pages}
	memory.Hardware.MemoryMB = int(saved.Pages.Image.Size >> 20)
	must(t, os.WriteFile(filepath.Join(saved.Dir, memory.State), bytes.Repeat([]byte{7}, stateSize), 0o600))
	must(t, SealState(context.Background(), saved.Dir, memory))
	return memory
}
