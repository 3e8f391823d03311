package jobdir

import (
	"encoding/binary"
	"io"
	"os"
)

// tailBufferSize is the most that a Tail reads, and so returns, at once.
const tailBufferSize = 64 << 10

// Tail reads a job's output as it grows, in the order in which it came. Unlike Dir.Read, it
// keeps its place in the files.
type Tail struct {
	// Next is the offset of the next byte to return, and Lost counts those that were no longer kept.
	Next, Lost int64

	dir     Dir
	segment *os.File
	// start is the offset at which segment begins, and position that of the next data in it.
	start, position int64
	// stream and left describe the rest of the frame that is being read.
	stream Stream
	left   int64
	// unread is the part of buffer that has been read from the segment, but not yet parsed.
	buffer, unread []byte
}

// Tail returns a reader of the output from offset on.
func (d Dir) Tail(offset int64) *Tail {
	return &Tail{Next: offset, dir: d, start: -1, buffer: make([]byte, tailBufferSize)}
}

// Read returns the next piece of one stream, or nothing if there is none so far. The data is
// valid until the next call.
func (t *Tail) Read() (Stream, []byte) {
	for {
		if stream, data := t.parse(); len(data) > 0 {
			return stream, data
		}
		if t.fill() {
			continue
		}
		next, exists := t.nextSegment()
		if !exists {
			return 0, nil
		}
		// This segment may have got its last frames since it was read.
		if !t.fill() {
			t.open(next)
		}
	}
}

// parse takes from unread the frames of one stream that follow each other, and joins their data
// in place. So a command that writes a line at a time costs a slow reader few writes.
func (t *Tail) parse() (stream Stream, data []byte) {
	data = t.unread[:0]
	for len(t.unread) > 0 {
		if t.left == 0 {
			if len(t.unread) < frameHeaderSize {
				break
			}
			t.stream = Stream(t.unread[0])
			t.left = int64(binary.BigEndian.Uint32(t.unread[1:]))
			t.unread = t.unread[frameHeaderSize:]
		}
		if len(data) > 0 && t.stream != stream {
			break
		}
		size := min(t.left, int64(len(t.unread)))
		skip := min(max(t.Next-t.position, 0), size)
		stream = t.stream
		data = append(data, t.unread[skip:size]...)
		t.unread = t.unread[size:]
		t.left -= size
		t.position += size
		t.Next += size - skip
	}
	return stream, data
}

// fill adds to unread, and reports whether the segment had more.
func (t *Tail) fill() bool {
	if t.segment == nil {
		return false
	}
	kept := copy(t.buffer, t.unread)
	n, _ := io.ReadAtLeast(t.segment, t.buffer[kept:], 1)
	t.unread = t.buffer[:kept+n]
	return n > 0
}

// nextSegment returns the start of the later segment that has Next, or else of the first after it.
func (t *Tail) nextSegment() (next int64, exists bool) {
	for _, start := range t.dir.segments() {
		if start > t.start && (!exists || start <= t.Next) {
			next = start
			exists = true
		}
	}
	return next, exists
}

// open moves on to a segment. One that has just been deleted reads as empty.
func (t *Tail) open(start int64) {
	t.Close()
	t.segment, _ = os.Open(t.dir.segmentPath(start))
	t.start = start
	t.position = start
	t.left = 0
	t.unread = nil
	if start > t.Next {
		t.Lost += start - t.Next
		t.Next = start
	}
}

// Close closes the file that is being read.
func (t *Tail) Close() {
	if t.segment != nil {
		_ = t.segment.Close()
		t.segment = nil
	}
}
