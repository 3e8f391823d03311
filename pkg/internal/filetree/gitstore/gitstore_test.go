package gitstore

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
)

// sample returns a repository with chains of deltas and with loose objects, and their ids.
func sample(t testing.TB) (dir string, ids []gitobject.ID) {
	dir = gittest.Folder(t, t.TempDir(), `git init -q; seq 30000 > file
		for n in $(seq 12); do sed -i "${n}000s/$/ changed/" file; git add .; git commit -qm $n
			if [ $n = 10 ]; then git repack -adq; fi
		done`)
	list := gittest.Sh(t, dir, "git cat-file --batch-all-objects --batch-check='%(objectname)'")
	for line := range strings.FieldsSeq(list) {
		id, _ := gitobject.ParseID(line)
		ids = append(ids, id)
	}
	return dir, ids
}

func TestAnyPartOfAStoreMakesAPackThatGitVerifies(t *testing.T) {
	dir, ids := sample(t)
	store, err := Open(filepath.Join(dir, ".git", "objects"), gitobject.SHA1, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	for seed := range 20 {
		set := store.NewSet()
		var want []string
		for _, id := range rapid.Permutation(ids).Example(seed)[:len(ids)-seed] {
			set.Add(id)
			want = append(want, id.String())
		}
		out := t.TempDir()
		name, err := WritePack(t.Context(), out, gitobject.SHA1, set.Len(), set.AddTo)
		if err != nil {
			t.Fatal(err)
		}
		// Git computes each id anew, and must arrive at the same index.
		got := gittest.Sh(t, out, "git index-pack -o own.idx "+name+".pack >/dev/null; cmp own.idx "+name+".idx\n"+
			"git show-index < own.idx | cut -d' ' -f2")
		if slices.Sort(want); !slices.Equal(strings.Fields(got), want) {
			t.Errorf("the pack has %s, want %s", got, want)
		}
	}
}

func TestOffsetsPastTwoGibibytes(t *testing.T) {
	offsets := []int64{12, 1 << 31, 1 << 40}
	var entries []written
	for i, offset := range offsets {
		entries = append(entries, written{id: gitobject.NewID(bytes.Repeat([]byte{byte(i + 1)}, 20)), offset: offset})
	}
	dir := t.TempDir()
	_, err := writeSummed(filepath.Join(dir, "index"), gitobject.SHA1, func(out *summingWriter) error {
		writeIndex(out, entries)
		return nil
	})
	got := gittest.Sh(t, dir, "git show-index < index | cut -d' ' -f1")
	if err != nil || got != "12\n2147483648\n1099511627776\n" {
		t.Fatalf("Git reads %q, and the error is %v", got, err)
	}
	index, _ := os.ReadFile(filepath.Join(dir, "index"))
	p := pack{idSize: 20}
	err = p.findTables(index)
	if err != nil || !slices.Equal([]int64{p.offset(0), p.offset(1), p.offset(2)}, offsets) {
		t.Errorf("the offsets were not read back: %v", err)
	}
}

func FuzzPack(f *testing.F) {
	dir, ids := sample(f)
	var seed [2][]byte
	for i, pattern := range []string{"*.pack", "*.idx"} {
		paths, _ := filepath.Glob(filepath.Join(dir, ".git/objects/pack", pattern))
		seed[i], _ = os.ReadFile(paths[0])
	}
	f.Add(seed[0], seed[1])
	f.Fuzz(func(t *testing.T, pack, index []byte) {
		dir := t.TempDir()
		_ = os.Mkdir(dir+"/pack", 0o700)
		_ = os.WriteFile(dir+"/pack/x.pack", pack, 0o600)
		_ = os.WriteFile(dir+"/pack/x.idx", index, 0o600)
		store, err := Open(dir, gitobject.SHA1, nil)
		if err != nil {
			return
		}
		defer store.Close()
		set := store.NewSet()
		for _, id := range ids {
			set.Add(id)
			_ = store.Stream(id, func(_ gitobject.Type, size int64, content io.Reader) error {
				if size < 0 {
					t.Errorf("%s has the size %d", id, size)
				}
				_, err := io.Copy(io.Discard, content)
				return err
			})
		}
		_, _ = WritePack(t.Context(), dir, gitobject.SHA1, set.Len(), set.AddTo)
	})
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte("abcdef"), []byte("\x06\x04\x91\x01\x02\x02xy"))
	f.Fuzz(func(t *testing.T, base, delta []byte) {
		result, err := applyDelta(base, delta)
		if err == nil && len(result) > len(delta)*max(len(base), 1) {
			t.Errorf("%d bytes of delta made %d", len(delta), len(result))
		}
	})
}
