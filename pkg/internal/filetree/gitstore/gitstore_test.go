package gitstore

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"hash/crc32"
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
func sample(t *testing.T) (dir string, ids []gitobject.ID) {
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

// tinyPack returns a blob and two deltas, with their index. The fuzzer is slow with a large seed.
func tinyPack() (data, index []byte) {
	data = append([]byte(packSignature), 0, 0, 0, 3)
	var entries []written
	add := func(content string, kind gitobject.Type, base []byte, stored string) {
		entry := bytes.NewBuffer(append(encodeHeader(kind, int64(len(stored))), base...))
		compressor := zlib.NewWriter(entry)
		_, _ = compressor.Write([]byte(stored))
		_ = compressor.Close()
		id := gitobject.SHA1.IDOf(gitobject.TypeBlob, []byte(content))
		entries = append(entries, written{id: id, crc: crc32.ChecksumIEEE(entry.Bytes()), offset: int64(len(data))})
		data = append(data, entry.Bytes()...)
	}
	add("abcdef", gitobject.TypeBlob, nil, "abcdef")
	add("bcxy", deltaByOffset, []byte{byte(len(data) - int(entries[0].offset))}, "\x06\x04\x91\x01\x02\x02xy")
	add("bc", deltaByID, entries[1].id.Bytes(), "\x04\x02\x90\x02")

	var buffer bytes.Buffer
	out := &summingWriter{file: bufio.NewWriter(&buffer), sum: gitobject.SHA1.NewHash()}
	writeIndex(out, entries)
	_ = out.file.Flush()
	return data, buffer.Bytes()
}

type inMemory struct{ *bytes.Reader }

func (inMemory) Close() error { return nil }

func FuzzPack(f *testing.F) {
	seed, index := tinyPack()
	fanOut, seedTables := index[:len(indexSignature)+fanOutSize], index[len(indexSignature)+fanOutSize:]
	f.Add(seed, seedTables)
	// The buffers cost more than a run, so all runs share them.
	var buffers inflater
	out := &Writer{
		ctx:    f.Context(),
		out:    &summingWriter{file: bufio.NewWriter(io.Discard), sum: gitobject.SHA1.NewHash()},
		buffer: make([]byte, 1024),
	}
	out.zlib, _ = zlib.NewWriterLevel(nil, zlib.NoCompression)
	f.Fuzz(func(t *testing.T, data, tables []byte) {
		p := &pack{file: inMemory{bytes.NewReader(data)}, end: int64(len(data)), idSize: gitobject.SHA1.Size()}
		if p.findTables(slices.Concat(fanOut, tables)) != nil {
			return
		}
		store := &Store{format: gitobject.SHA1, packs: []*pack{p}, inflater: buffers}
		defer func() { buffers, out.entries = store.inflater, nil }()
		isIntact := bytes.Equal(data, seed) && bytes.Equal(tables, seedTables)
		set := store.NewSet()
		for position := range p.count {
			id := gitobject.NewID(p.idBytes(position))
			set.Add(id)
			content, _ := store.Read(id, gitobject.TypeBlob)
			if isIntact && gitobject.SHA1.IDOf(gitobject.TypeBlob, content) != id {
				t.Errorf("%s has the content %q", id, content)
			}
		}
		err := set.AddTo(out)
		if (err != nil && isIntact) || (err == nil && len(out.entries) != set.Len()) {
			t.Errorf("%d of %d objects were copied, and the error is %v", len(out.entries), set.Len(), err)
		}
	})
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte("\x06\x04\x91\x01\x02\x02xy"))
	f.Fuzz(func(t *testing.T, delta []byte) {
		// The fuzzer would spend its time shortening a long one.
		delta = delta[:min(len(delta), 40)]
		// The base has the size that the delta asks for, which the fuzzer would seldom hit.
		baseSize, length := binary.Uvarint(delta)
		result, err := applyDelta(make([]byte, min(baseSize, 1024)), delta)
		if err != nil {
			return
		}
		if size, _ := binary.Uvarint(delta[length:]); uint64(len(result)) != size {
			t.Errorf("a delta for %d bytes made %d", size, len(result))
		}
	})
}
