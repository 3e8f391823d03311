package jobdir

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Stream is stdout or stderr. An offset counts the bytes of both, in the order
// in which they came.
type Stream byte

// The streams.
const (
	Stdout Stream = 1
	Stderr Stream = 2
)

// Output is stored in segments, each a run of frames: a Stream, a four-byte
// length and the data. The first segment and the latest ones are kept, since
// what matters in a long output is at its ends.
const (
	segmentSize = 8 << 20
	maxSegments = 8

	segmentPrefix   = "output."
	frameHeaderSize = 5
	// MaxInMemory is the most output that a job without a folder holds.
	MaxInMemory = 64 << 10
)

// Spool writes a job's output: to memory, and after MoveTo to its folder.
type Spool struct {
	end int64
	// pending holds the frames that came before MoveTo.
	pending []byte

	dir     Dir
	segment *os.File
	// start is the offset at which segment begins.
	start int64
}

// Append returns a spool that carries on where the folder's output ends.
func (d Dir) Append() *Spool {
	s := &Spool{dir: d}
	starts := d.segments()
	if len(starts) == 0 {
		return s
	}
	s.start = starts[len(starts)-1]
	var whole bool
	s.end, whole = d.scanSegment(s.start)
	if whole {
		// If this fails, the next write begins a segment, as it does after a torn frame.
		s.segment, _ = os.OpenFile(d.segmentPath(s.start), os.O_WRONLY|os.O_APPEND, 0)
	}
	return s
}

// End returns how much output there has been.
func (s *Spool) End() int64 { return s.end }

// Add appends output. It never fails: if the host's disk is full, the output is lost and the
// command goes on.
func (s *Spool) Add(stream Stream, data []byte) {
	frame := binary.BigEndian.AppendUint32([]byte{byte(stream)}, uint32(len(data)))
	frame = append(frame, data...)
	if s.dir != "" {
		s.write(frame)
		s.dir.Notify()
	} else if s.end+int64(len(data)) <= MaxInMemory {
		s.pending = append(s.pending, frame...)
	}
	s.end += int64(len(data))
}

// MoveTo puts the output so far, and all that follows, in a new folder.
func (s *Spool) MoveTo(dir Dir) {
	s.dir = dir
	s.open(0)
	if s.segment != nil {
		_, _ = s.segment.Write(s.pending)
	}
	s.pending = nil
	if s.end > MaxInMemory {
		s.Close() // some was dropped, so what follows needs an offset of its own
	}
}

func (s *Spool) write(frame []byte) {
	if s.segment == nil || s.end-s.start >= segmentSize {
		if s.segment != nil {
			s.dir = Dir(filepath.Dir(hostfs.PathOf(s.segment))) // the home may have been moved
		}
		s.Close()
		s.open(s.end)
	}
	if s.segment != nil {
		if _, err := s.segment.Write(frame); err != nil {
			s.Close()
		}
	}
}

// open begins a segment. To make room it deletes the oldest one after the first.
func (s *Spool) open(start int64) {
	if starts := s.dir.segments(); len(starts) >= maxSegments {
		_ = os.Remove(s.dir.segmentPath(starts[1]))
	}
	s.start = start
	// After a failure segment is nil, and the next write tries again.
	s.segment, _ = os.OpenFile(s.dir.segmentPath(start), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

// Close closes the file that is being written.
func (s *Spool) Close() {
	if s.segment != nil {
		_ = s.segment.Close()
		s.segment = nil
	}
}

func (d Dir) segmentPath(start int64) string {
	return d.path(segmentPrefix + strconv.FormatInt(start, 10))
}

// segments returns the offsets at which a job's segments begin, in order.
func (d Dir) segments() []int64 {
	entries, _ := os.ReadDir(string(d))
	var starts []int64
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), segmentPrefix)
		if start, err := strconv.ParseInt(number, 10, 64); ok && err == nil {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return starts
}

// Window is a part of a job's output.
type Window struct {
	Stdout, Stderr []byte
	// Next is the offset that follows, and More says that there is output at it.
	Next int64
	More bool
	// Lost counts the bytes in this part that are no longer kept.
	Lost int64
}

// Read returns up to limit bytes of output from offset on. It ends between
// characters where it can, and may pass limit by the few bytes that this takes.
func (d Dir) Read(offset int64, limit int) Window {
	w := Window{Next: offset}
	starts := d.segments()
	for i, start := range starts {
		if i+1 < len(starts) && starts[i+1] <= w.Next {
			continue
		}
		if file, err := os.Open(d.segmentPath(start)); err == nil {
			w.readSegment(bufio.NewReader(file), start, limit)
			_ = file.Close()
		}
		if w.More {
			break
		}
	}
	return w
}

// readSegment adds to the window from a segment that begins at position. It stops at a frame
// that is still being written.
func (w *Window) readSegment(r *bufio.Reader, position int64, limit int) {
	if position > w.Next {
		w.Lost += position - w.Next
		w.Next = position
	}
	header := make([]byte, frameHeaderSize)
	for {
		if _, err := io.ReadFull(r, header); err != nil {
			return
		}
		size := int64(binary.BigEndian.Uint32(header[1:]))
		skip := min(max(w.Next-position, 0), size)
		if _, err := r.Discard(int(skip)); err != nil {
			return
		}
		position += size
		target := &w.Stdout
		if Stream(header[0]) == Stderr {
			target = &w.Stderr
		}
		for range size - skip {
			b, err := r.ReadByte()
			if err != nil {
				return
			}
			// Past the limit, stop before the next character. In output that is not UTF-8,
			// stop after as many bytes as a character can have.
			over := len(w.Stdout) + len(w.Stderr) - limit
			w.More = (over >= 0 && utf8.RuneStart(b)) || over >= utf8.UTFMax
			if w.More {
				return
			}
			*target = append(*target, b)
			w.Next++
		}
	}
}

// End returns the offset at which a job's output ends so far.
func (d Dir) End() int64 {
	starts := d.segments()
	if len(starts) == 0 {
		return 0
	}
	end, _ := d.scanSegment(starts[len(starts)-1])
	return end
}

// scanSegment returns the offset at which a segment ends, and whether its last frame
// is whole.
func (d Dir) scanSegment(start int64) (end int64, whole bool) {
	file, err := os.Open(d.segmentPath(start))
	if err != nil {
		return start, false
	}
	defer file.Close()
	r := bufio.NewReader(file)
	header := make([]byte, frameHeaderSize)
	end = start
	for {
		if _, err := io.ReadFull(r, header); err != nil {
			return end, errors.Is(err, io.EOF)
		}
		n, err := r.Discard(int(binary.BigEndian.Uint32(header[1:])))
		end += int64(n)
		if err != nil {
			return end, false
		}
	}
}
