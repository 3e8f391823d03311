package jobdir

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// drain returns what a tail has now, with each byte's stream in a slice of the same length.
func drain(tail *Tail) (data, streams []byte) {
	for {
		stream, piece := tail.Read()
		if len(piece) == 0 {
			return data, streams
		}
		data = append(data, piece...)
		streams = append(streams, bytes.Repeat([]byte{byte(stream)}, len(piece))...)
	}
}

func TestATailGetsEachByteOnceAndInOrder(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir := Dir(t.TempDir())
		spool := dir.Append()
		offset := random.IntN(3000)
		tail := dir.Tail(int64(offset))
		var written, writtenStreams, got, gotStreams []byte
		for i := range 60 {
			data := make([]byte, random.IntN([]int{3, 300, 2 * tailBufferSize}[i%3]))
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
			stream := Stream(1 + random.IntN(2))
			spool.Add(stream, data)
			written = append(written, data...)
			writtenStreams = append(writtenStreams, bytes.Repeat([]byte{byte(stream)}, len(data))...)
			if i%25 == 24 {
				spool.Close() // The next write begins a segment.
			}
			if random.IntN(4) == 0 || i == 59 {
				data, streams := drain(tail)
				got = append(got, data...)
				gotStreams = append(gotStreams, streams...)
			}
		}
		spool.Close()
		tail.Close()
		if !bytes.Equal(got, written[offset:]) || !bytes.Equal(gotStreams, writtenStreams[offset:]) {
			t.Fatalf("seed %d: the tail differs from what was written", seed)
		}
		if tail.Next != int64(len(written)) || tail.Lost != 0 {
			t.Fatalf("seed %d: next %d of %d, lost %d", seed, tail.Next, len(written), tail.Lost)
		}
	}
}

func TestATailWaitsForTheRestOfAFrame(t *testing.T) {
	dir := Dir(t.TempDir())
	tail := dir.Tail(0)
	defer tail.Close()
	file, err := os.Create(dir.segmentPath(0))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var got []byte
	for _, b := range []byte("\x01\x00\x00\x00\x02ab\x02\x00\x00\x00\x01c") {
		if _, err := file.Write([]byte{b}); err != nil {
			t.Fatal(err)
		}
		data, _ := drain(tail)
		got = append(got, data...)
	}
	if string(got) != "abc" {
		t.Fatalf("got %q", got)
	}
}

func TestATailCountsWhatIsNoLongerKept(t *testing.T) {
	dir := Dir(t.TempDir())
	spool := dir.Append()
	for letter := range byte(maxSegments + 2) {
		spool.Add(Stdout, []byte{'a' + letter})
		spool.Close()
	}
	tail := dir.Tail(0)
	defer tail.Close()
	if got, _ := drain(tail); string(got) != "adefghij" || tail.Lost != 2 {
		t.Fatalf("got %q, and lost %d", got, tail.Lost)
	}
}

func FuzzTail(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x02ab\x02\xff\xff\xff\xffc"), uint8(1))
	f.Fuzz(func(t *testing.T, segment []byte, offset uint8) {
		dir := Dir(t.TempDir())
		if err := os.WriteFile(dir.segmentPath(0), segment, 0o600); err != nil {
			t.Fatal(err)
		}
		tail := dir.Tail(int64(offset))
		defer tail.Close()
		got, _ := drain(tail)
		if want := max(dir.End()-int64(offset), 0); int64(len(got)) != want {
			t.Fatalf("got %d bytes of %d", len(got), want)
		}
	})
}

func TestWatchersLearnOfOutputAndOfTheStatus(t *testing.T) {
	dir := Dir(t.TempDir())
	first := dir.Watch()
	second := dir.Watch()
	spool := dir.Append()
	defer spool.Close()
	spool.Add(Stdout, []byte("news"))
	<-first.Changed
	<-second.Changed
	first.Close()
	if err := dir.UpdateWithoutSync(func(status *Status) { status.PID = 7 }); err != nil {
		t.Fatal(err)
	}
	<-second.Changed
	if !dir.IsWatched() {
		t.Error("a watcher was overlooked")
	}
	second.Close()
	if err := unix.Mkfifo(filepath.Join(dir.path(watchersDir), "killed"), 0o600); err != nil {
		t.Fatal(err)
	}
	if dir.IsWatched() {
		t.Error("a watcher that has gone still counts")
	}
}
