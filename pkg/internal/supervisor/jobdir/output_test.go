package jobdir

import (
	"bytes"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

func TestPagesAddUpToWhatWasWritten(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir := Dir(t.TempDir())
		var s Spool
		var written [3][]byte
		for i, move := 0, random.IntN(30); i < 30; i++ {
			if i == move {
				s.MoveTo(dir)
			}
			stream, data := Stream(1+random.IntN(2)), []byte(strings.Repeat("a€😀", random.IntN(20)))
			split := random.IntN(len(data) + 1) // perhaps inside a character
			s.Add(stream, data[:split])
			s.Add(stream, data[split:])
			written[stream] = append(written[stream], data...)
		}
		s.Close()

		var stdout, stderr []byte
		w := Window{More: true}
		for w.More {
			w = dir.Read(w.Next, 1+random.IntN(200))
			if !utf8.Valid(w.Stdout) || !utf8.Valid(w.Stderr) || w.Lost != 0 {
				t.Fatalf("seed %d: bad page %+v", seed, w)
			}
			stdout, stderr = append(stdout, w.Stdout...), append(stderr, w.Stderr...)
		}
		if !bytes.Equal(stdout, written[Stdout]) || !bytes.Equal(stderr, written[Stderr]) || w.Next != dir.End() {
			t.Fatalf("seed %d: the pages differ from the writes", seed)
		}
	}
}

func TestEndlessOutputKeepsItsEndsAndReportsTheCut(t *testing.T) {
	dir := Dir(t.TempDir())
	var s Spool
	s.MoveTo(dir)
	const chunk, chunks = 1 << 20, 100
	for i := range chunks {
		s.Add(Stdout, bytes.Repeat([]byte{byte(i)}, chunk))
	}
	s.Close()
	if used := hostfs.Exclusive(string(dir)); used > segmentSize*maxSegments+chunk {
		t.Errorf("it takes %d bytes", used)
	}
	across := dir.Read(segmentSize-1, 2)
	want := []byte{segmentSize/chunk - 1, byte((segmentSize + across.Lost) / chunk)}
	if across.Lost < chunk*chunks-segmentSize*maxSegments || !bytes.Equal(across.Stdout, want) {
		t.Errorf("across the cut: %+v, want %v", across, want)
	}
	if last := dir.Read(chunk*chunks-1, 9); !bytes.Equal(last.Stdout, []byte{chunks - 1}) || last.More {
		t.Errorf("at the end: %+v", last)
	}
}

func TestOutputCarriesOnUnderAnyNumberOfWriters(t *testing.T) {
	dir := Dir(t.TempDir())
	const writers = 3 * maxSegments
	for range writers {
		s := dir.Append()
		s.Add(Stdout, []byte("ab"))
		s.Close()
	}
	if got := dir.Read(0, 1000); string(got.Stdout) != strings.Repeat("ab", writers) || got.Lost != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestOutputCarriesOnAfterATornWrite(t *testing.T) {
	for cut, want := range map[int64]string{2: "firstsecolast", 6: "firstlast", 8: "firstlast", 19: "last"} {
		dir := Dir(t.TempDir())
		s := dir.Append()
		s.Add(Stdout, []byte("first"))
		s.Add(Stdout, []byte("second"))
		s.Close()
		const whole = 2*frameHeaderSize + int64(len("firstsecond"))
		if err := os.Truncate(dir.segmentPath(0), whole-cut); err != nil {
			t.Fatal(err)
		}
		s = dir.Append()
		s.Add(Stdout, []byte("last"))
		s.Close()
		if got := dir.Read(0, 1000); string(got.Stdout) != want {
			t.Errorf("without its last %d bytes: got %q, want %q", cut, got.Stdout, want)
		}
	}
}
