package job

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

func newFolder(t testing.TB) (Folder, string) {
	folder := Folder(t.TempDir())
	if err := os.Mkdir(folder.dir("job"), 0o700); err != nil {
		t.Fatal(err)
	}
	return folder, folder.dir("job")
}

func TestPagesAddUpToWhatWasWritten(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		folder, dir := newFolder(t)
		var s spool
		var written [3][]byte
		for i, move := 0, random.IntN(30); i < 30; i++ {
			if i == move {
				s.moveTo(dir)
			}
			stream, data := Stream(1+random.IntN(2)), []byte(strings.Repeat("a€😀", random.IntN(20)))
			split := random.IntN(len(data) + 1) // perhaps inside a character
			s.add(stream, data[:split])
			s.add(stream, data[split:])
			written[stream] = append(written[stream], data...)
		}
		s.close()

		var stdout, stderr []byte
		w := Window{More: true}
		for w.More {
			if w = folder.Read("job", w.Next, 1+random.IntN(200)); !utf8.Valid(w.Stdout) || !utf8.Valid(w.Stderr) || w.Lost != 0 {
				t.Fatalf("seed %d: bad page %+v", seed, w)
			}
			stdout, stderr = append(stdout, w.Stdout...), append(stderr, w.Stderr...)
		}
		if !bytes.Equal(stdout, written[Stdout]) || !bytes.Equal(stderr, written[Stderr]) || w.Next != folder.End("job") {
			t.Fatalf("seed %d: the pages differ from the writes", seed)
		}
	}
}

func TestEndlessOutputKeepsItsEndsAndReportsTheCut(t *testing.T) {
	folder, dir := newFolder(t)
	var s spool
	s.moveTo(dir)
	const chunk, chunks = 1 << 20, 100
	for i := range chunks {
		s.add(Stdout, bytes.Repeat([]byte{byte(i)}, chunk))
	}
	s.close()
	if used := hostfs.Exclusive(dir); used > segmentSize*maxSegments+chunk {
		t.Errorf("it takes %d bytes", used)
	}
	across := folder.Read("job", segmentSize-1, 2)
	if want := []byte{segmentSize/chunk - 1, byte((segmentSize + across.Lost) / chunk)}; across.Lost < chunk*chunks-segmentSize*maxSegments || !bytes.Equal(across.Stdout, want) {
		t.Errorf("across the cut: %+v, want %v", across, want)
	}
	if last := folder.Read("job", chunk*chunks-1, 9); !bytes.Equal(last.Stdout, []byte{chunks - 1}) || last.More {
		t.Errorf("at the end: %+v", last)
	}
}

func FuzzExcerpt(f *testing.F) {
	f.Add(strings.Repeat("é😀", 20), uint8(5))
	f.Add("short", uint8(0))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		e := Excerpt{Limit: 16}
		for piece := range slices.Chunk([]byte(text), int(size)+1) {
			_, _ = e.Write(piece)
		}
		data, missing := e.Bytes()
		if len(text) <= e.Limit {
			if string(data) != text || missing != 0 {
				t.Fatalf("%q became %q", text, data)
			}
			return
		}
		head, tail, _ := strings.Cut(string(data), fmt.Sprintf("\n[… %d bytes not shown …]\n", missing))
		if !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) || len(head)+len(tail)+int(missing) != len(text) || utf8.ValidString(text) && !utf8.Valid(data) {
			t.Fatalf("%q became %q", text, data)
		}
	})
}
