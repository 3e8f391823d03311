package ram

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// history is a guest that writes, saves and is restored at random.
type history struct {
	guest *guest
	saves []Saved
}

// historyPages makes 2 MiB, which is several chunks.
const historyPages = 512

func (h *history) write(t *rapid.T) {
	first := rapid.IntRange(0, historyPages-1).Draw(t, "first")
	count := rapid.IntRange(1, historyPages-first).Draw(t, "count")
	// So few values make pages go back to what an older file has.
	h.guest.fill(first, count, rapid.Uint32Range(0, 3).Draw(t, "value"))
}

func (h *history) save(t *rapid.T) {
	g := h.guest
	var lost []string
	if g.last != nil && rapid.Bool().Draw(t, "has lost a file") {
		lost = append(lost, rapid.SampledFrom(g.last.Pages.Files()).Draw(t, "lost"))
	}
	w := g.beginSave(t, lost...)
	if rapid.Bool().Draw(t, "copies ahead") {
		// CopyAhead would find so small a RAM not worth a pass.
		_, err := w.copyPass(context.Background(), g)
		must(t, err)
		h.write(t)
	}
	switch rapid.SampledFrom([]string{"copy", "put", "both"}).Draw(t, "route") {
	case "copy":
		must(t, w.Copy(context.Background(), g))
	case "put":
		g.putAll(t, w)
	case "both":
		g.failsReads = true
		g.readsLeft.Store(rapid.Int64Range(0, 6).Draw(t, "reads"))
		if err := w.Copy(context.Background(), g); !errors.Is(err, errUnreadable) {
			must(t, err)
		}
		g.failsReads = false
		must(t, w.Err())
		g.putAll(t, w)
	}
	saved := g.finishSave(t, w)
	h.saves = append(h.saves, saved)

	if !bytes.Equal(flatten(t, saved), g.ram) {
		t.Fatal("the save is not the RAM")
	}
	files, err := filepath.Glob(filepath.Join(saved.Dir, "*"))
	must(t, err)
	if len(files) != len(saved.Pages.Files()) {
		t.Fatalf("the folder has %v, and the save needs %v", files, saved.Pages.Files())
	}
	var verifier Verifier
	must(t, verifier.Verify(context.Background(), saved.Dir, asMemory(t, saved, 1)))
}

func (h *history) restore(t *rapid.T) {
	if len(h.saves) == 0 {
		h.save(t)
	}
	saved := h.saves[rapid.IntRange(0, len(h.saves)-1).Draw(t, "save")]
	h.guest = restore(t, h.guest.root, saved, rapid.Bool().Draw(t, "is flat"))
	if rapid.Bool().Draw(t, "has no index") {
		h.guest.origin = Origin{Unknown: true}
	}
}

func TestEverySaveHoldsExactlyTheRAM(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		root, err := os.MkdirTemp(parent, "")
		must(t, err)
		defer os.RemoveAll(root)
		h := history{guest: boot(root, historyPages)}
		t.Repeat(map[string]func(*rapid.T){"write": h.write, "save": h.save, "restore": h.restore})
	})
}

func TestASaveOfAForkReadsAndStoresOnlyWhatItWrote(t *testing.T) {
	root := t.TempDir()
	source := boot(root, 4096)
	source.fill(0, 3000, 1)
	source.save(t)
	source.fill(100, 50, 2)
	fork := restore(t, root, source.save(t), true)

	fork.fill(2000, 10, 3)
	fork.fill(2500, 10, 1) // as they were
	fork.fill(2900, 10, 0)
	saved := fork.save(t)
	if read := fork.bytesRead.Load() / PageSize; read > 2*30 {
		t.Errorf("it read %d pages, of which it had written 30", read)
	}
	if !slices.Equal(saved.Pages.Stack()[:2], source.last.Pages.Stack()) {
		t.Errorf("it does not share its source's files: %+v", saved.Pages)
	}
	if layer := saved.Pages.Layers[1]; layer.Size != 10*PageSize || layer.Count != 20 {
		t.Errorf("its layer is %+v, want 10 pages and 20 entries", layer)
	}
	if again := fork.save(t); !slices.Equal(again.Pages.Stack(), saved.Pages.Stack()) {
		t.Errorf("with no change, it stored %+v", again.Pages)
	}
}

func TestCopyingAheadIsLeftOutAfterLittleChange(t *testing.T) {
	const pages = 4 * littleChange
	g := boot(t.TempDir(), pages)
	g.fill(0, pages, 1)
	g.save(t)
	for _, c := range []struct{ changed, mostRead int }{{10, pages / 10}, {pages / 3, 2 * pages}} {
		g.fill(0, c.changed, 2)
		w := g.beginSave(t)
		g.bytesRead.Store(0)
		must(t, w.CopyAhead(t.Context(), g))
		read := pagesIn(g.bytesRead.Load())
		if hasCopied := w.out != nil; read > c.mostRead || hasCopied != (c.changed > littleChange) {
			t.Errorf("after a change of %d pages it read %d, and has copied: %t", c.changed, read, hasCopied)
		}
		// A pass that comes later finds what the guest has written since.
		g.fill(pages-5, 5, uint32(c.changed))
		must(t, w.Copy(t.Context(), g))
		if !bytes.Equal(flatten(t, g.finishSave(t, w)), g.ram) {
			t.Error("the save is not the RAM")
		}
	}
}

// restless is a guest that has changed all of its RAM by the time that it is read again.
type restless struct {
	*guest
	passes int
}

func (r *restless) Read(offset int64, data []byte) error {
	if offset == 0 {
		r.passes++
	}
	return r.guest.Read(offset, data)
}

func (r *restless) Written(offset int64, pages []bool) error {
	for page := pagesIn(offset); page < pagesIn(offset)+len(pages); page++ {
		r.ram[page*PageSize]++
		r.written[page] = true
	}
	return r.guest.Written(offset, pages)
}

func TestCopyingAheadGivesUpOnAGuestThatOutrunsIt(t *testing.T) {
	g := &restless{guest: boot(t.TempDir(), 2*caughtUp)}
	w := g.beginSave(t)
	defer w.Discard()
	must(t, w.CopyAhead(t.Context(), g))
	if g.passes != 2 {
		t.Errorf("it made %d passes, although the second gained nothing", g.passes)
	}
}

func TestASaveThatLacksAPageDoesNotFinish(t *testing.T) {
	g := boot(t.TempDir(), 2)
	w := g.beginSave(t)
	must(t, w.Put(0, g.ram[:PageSize]))
	if _, err := w.Finish(); err == nil {
		t.Error("it finished")
	}
	w.Discard()
	if files, _ := os.ReadDir(w.dir); len(files) > 0 {
		t.Errorf("it left %v", files)
	}
}

func TestASaveThatCouldNotWriteDoesNotFinish(t *testing.T) {
	g := boot(t.TempDir(), 4)
	w := g.beginSave(t)
	must(t, w.CopyAhead(t.Context(), g))
	must(t, w.out.data.Close())
	g.fill(0, 1, 1)
	if err := w.Copy(t.Context(), g); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the copy: %v", err)
	}
	// The page looks stored by now, so this pass has nothing to write.
	must(t, w.Copy(t.Context(), g))
	if _, err := w.Finish(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the end: %v", err)
	}
}

func TestASaveDoesNotBuildOnAFileThatWasWrittenTo(t *testing.T) {
	g := boot(t.TempDir(), 256)
	g.fill(0, 200, 1)
	first := g.save(t)
	image, err := os.OpenFile(filepath.Join(first.Dir, first.Pages.Image.Data), os.O_WRONLY, 0)
	must(t, err)
	defer image.Close()
	_, err = image.WriteAt([]byte("damage"), 5000)
	must(t, err)
	if !bytes.Equal(flatten(t, g.save(t)), g.ram) {
		t.Error("the next save has the damage")
	}
}
