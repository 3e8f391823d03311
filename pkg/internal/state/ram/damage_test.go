package ram

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// layeredMemory returns a memory of 1 MiB whose image has holes, and whose layer has no unused slot.
func layeredMemory(t failer, root string, stateSize int) (dir string, memory *vm.Memory) {
	t.Helper()
	g := boot(root, 256)
	g.fill(20, 150, 1)
	g.save(t)
	g.fill(10, 30, 2)
	g.fill(100, 5, 0)
	saved := g.save(t)
	return saved.Dir, asMemory(t, saved, stateSize)
}

// flipBit changes a file, and with keepTime hides that as a failing disk would.
func flipBit(t failer, path string, offset int64, keepTime bool) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	before, err := file.Stat()
	must(t, err)
	var value [1]byte
	_, err = file.ReadAt(value[:], offset)
	must(t, err)
	_, err = file.WriteAt([]byte{value[0] ^ 1}, offset)
	must(t, err)
	if keepTime {
		must(t, os.Chtimes(path, time.Time{}, before.ModTime()))
	}
}

func TestNoChangedBitGoesUnnoticed(t *testing.T) {
	parent := t.TempDir()
	ctx := context.Background()
	rapid.Check(t, func(t *rapid.T) {
		root, err := os.MkdirTemp(parent, "")
		must(t, err)
		defer os.RemoveAll(root)
		dir, memory := layeredMemory(t, root, 5000)
		must(t, Check(ctx, dir, memory))

		path := filepath.Join(dir, rapid.SampledFrom(memory.Files()).Draw(t, "file"))
		info, err := os.Stat(path)
		must(t, err)
		isSilent := rapid.Bool().Draw(t, "is silent")
		flipBit(t, path, rapid.Int64Range(0, info.Size()-1).Draw(t, "offset"), isSilent)
		if isSilent {
			if err := new(Verifier).Verify(ctx, dir, memory); !errors.Is(err, ErrDamaged) {
				t.Fatalf("the verifier: %v", err)
			}
		}
		if err := Check(ctx, dir, memory); !errors.Is(err, ErrDamaged) {
			t.Fatalf("the check before a restore: %v", err)
		}
	})
}

func TestASampleFindsWideSilentDamage(t *testing.T) {
	dir, memory := layeredMemory(t, t.TempDir(), 1)
	for page := range int64(8) {
		flipBit(t, filepath.Join(dir, memory.Pages.Image.Data), (60+page)*PageSize, true)
	}
	if err := Check(t.Context(), dir, memory); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestALargeStateIsSampledUntilItLosesItsSeal(t *testing.T) {
	const betweenSamples = 3 * PageSize
	for _, c := range []struct {
		offset            int64
		isSilent, isFound bool
	}{
		{offset: largeState, isSilent: true, isFound: true},
		{offset: betweenSamples, isSilent: false, isFound: true},
		{offset: betweenSamples, isSilent: true, isFound: false},
	} {
		dir, memory := layeredMemory(t, t.TempDir(), largeState+1)
		flipBit(t, filepath.Join(dir, memory.State), c.offset, c.isSilent)
		if err := Check(t.Context(), dir, memory); errors.Is(err, ErrDamaged) != c.isFound {
			t.Errorf("%+v: %v", c, err)
		}
		if err := new(Verifier).Verify(t.Context(), dir, memory); !errors.Is(err, ErrDamaged) {
			t.Errorf("%+v: the verifier says %v", c, err)
		}
	}
}

func TestAMissingOrShortFileIsDamage(t *testing.T) {
	const fileCount = 5
	for i := range fileCount {
		for _, harm := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 10) }} {
			dir, memory := layeredMemory(t, t.TempDir(), 100)
			name := memory.Files()[i]
			must(t, harm(filepath.Join(dir, name)))
			if err := Check(t.Context(), dir, memory); !errors.Is(err, ErrDamaged) {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestACopyWithNewTimesIsWholeAndGetsItsSealBack(t *testing.T) {
	dir, memory := layeredMemory(t, t.TempDir(), 1)
	for _, name := range memory.Files() {
		must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(time.Hour)))
	}
	must(t, Check(t.Context(), dir, memory))
	for _, file := range memory.Pages.Stack() {
		if !isAsSealed(dir, file) {
			t.Errorf("%s would be read whole at each restore", file.Data)
		}
	}
}

// FuzzIndex gives a layer any index, with a checksum that fits it. No page outside the RAM may come of that.
func FuzzIndex(f *testing.F) {
	const pages = 8
	f.Add(entry{page: 3, sum: sumOf(make([]byte, PageSize))}.appendTo([]byte(indexHeader)), 1)
	f.Add(entry{page: pages, slot: 9, sum: unknown}.appendTo([]byte(indexHeader)), 2)
	dir := f.TempDir()
	must(f, os.WriteFile(filepath.Join(dir, "data"), make([]byte, PageSize), 0o600))
	f.Fuzz(func(t *testing.T, index []byte, count int) {
		must(t, os.WriteFile(filepath.Join(dir, "index"), index, 0o600))
		hash := xxh3.New()
		_, _ = hash.Write(index)
		layer := vm.PageFile{Data: "data", Index: "index", Size: PageSize, Count: count, IndexSum: checksumText(hash)}
		saved := Saved{Dir: dir, Pages: vm.Pages{Image: vm.PageFile{Size: pages * PageSize}, Layers: []vm.PageFile{layer}}}
		err := saved.Patches(func(offset int64, _ []byte) error {
			if offset < 0 || offset >= pages*PageSize {
				t.Errorf("a page at %d", offset)
			}
			return nil
		})
		checkErr := fileChecker{dir: dir, file: layer, pages: pages}.check(t.Context(), 1)
		for _, err := range []error{err, checkErr} {
			if err != nil && !errors.Is(err, ErrDamaged) {
				t.Errorf("an error that is not damage: %v", err)
			}
		}
	})
}

func TestAFlatImageThatLostALayersPagesIsNoticed(t *testing.T) {
	dir, memory := layeredMemory(t, t.TempDir(), 1)
	saved := Saved{Dir: dir, Pages: *memory.Pages}
	content := flatten(t, saved)
	path := filepath.Join(dir, "flat")
	must(t, os.WriteFile(path, content, 0o600))
	must(t, saved.CheckFlat(path))
	clear(content[10*PageSize : 20*PageSize]) // the image has none of these
	must(t, os.WriteFile(path, content, 0o600))
	if err := saved.CheckFlat(path); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
