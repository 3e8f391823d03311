package manifest

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// A stream is a run of entries, and then a zero byte. An entry is its length as a varint,
// and then its fields in the order of appendEntry. A reader ignores fields after those that
// it knows. Where both sides expect it, an entry's content comes right after it.

const (
	bufferSize   = 64 << 10
	maxEntrySize = 2 * MaxPathLength
)

// Tally keeps a stream within what a Decoder accepts.
type Tally struct{ count, pathBytes int }

// Add counts an entry.
func (t *Tally) Add(path string) error {
	const (
		// A list of changes has two entries for each file.
		maxEntries = 2 * MaxFiles
		// This bounds the memory that the paths can take.
		maxPathBytes = 256 << 20
	)
	t.count++
	t.pathBytes += len(path)
	if t.count > maxEntries || t.pathBytes > maxPathBytes {
		return ErrTooManyFiles()
	}
	return nil
}

// Encoder writes a stream.
type Encoder struct {
	w       *bufio.Writer
	scratch []byte
}

// NewEncoder returns an encoder that buffers its writes until Close.
func NewEncoder(w io.Writer) *Encoder { return &Encoder{w: bufio.NewWriterSize(w, bufferSize)} }

// Put writes an entry.
func (e *Encoder) Put(entry Entry) error {
	e.scratch = appendEntry(e.scratch[:0], &entry)
	length := binary.AppendUvarint(e.w.AvailableBuffer(), uint64(len(e.scratch)))
	if _, err := e.w.Write(length); err != nil {
		return err
	}
	_, err := e.w.Write(e.scratch)
	return err
}

func appendEntry(out []byte, entry *Entry) []byte {
	out = binary.AppendUvarint(out, uint64(len(entry.Path)))
	out = append(out, entry.Path...)
	out = append(out, entry.Hash[:]...)
	// The parts of a stamp are large numbers, which a varint would only make slower.
	out = binary.LittleEndian.AppendUint64(out, uint64(entry.Stamp.Modified))
	out = binary.LittleEndian.AppendUint64(out, uint64(entry.Stamp.Changed))
	out = binary.LittleEndian.AppendUint64(out, entry.Stamp.Inode)
	out = append(out, byte(entry.Kind))
	out = binary.AppendUvarint(out, uint64(entry.Size))
	out = binary.AppendUvarint(out, uint64(entry.Perm))
	out = binary.AppendUvarint(out, uint64(entry.Pack))
	return binary.AppendUvarint(out, uint64(entry.Offset))
}

// PutWithContent writes an entry and exactly its Size bytes of content.
func (e *Encoder) PutWithContent(entry Entry, content io.Reader) error {
	if err := e.Put(entry); err != nil {
		return err
	}
	_, err := io.CopyN(e.w, content, entry.Size)
	if errors.Is(err, io.EOF) {
		return errdefs.New(api.CodeWrongState, "%.300q shrank while it was being read", entry.Path).
			WithHint("Call again when nothing writes it.")
	}
	return err
}

// Close ends the stream. Without it, a reader takes the stream for one that was cut short.
func (e *Encoder) Close() error {
	if err := e.w.WriteByte(0); err != nil {
		return err
	}
	return e.w.Flush()
}

// Decoder reads a stream that may come from a hostile guest.
type Decoder struct {
	r        *bufio.Reader
	previous string
	tally    Tally
}

// NewDecoder returns a decoder, which may read past the end of its stream.
func NewDecoder(r io.Reader) *Decoder { return &Decoder{r: bufio.NewReaderSize(r, bufferSize)} }

func errMalformed() error {
	return errdefs.New(api.CodeCorrupt, "a workspace's list of files is malformed")
}

// notEOF keeps a stream that is cut short from passing for one that has ended.
func notEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return errMalformed()
	}
	return err
}

// Next returns the next entry, or io.EOF after the last.
func (d *Decoder) Next() (Entry, error) {
	length, err := binary.ReadUvarint(d.r)
	if err != nil {
		return Entry{}, notEOF(err)
	}
	if length == 0 {
		return Entry{}, io.EOF
	}
	if length > maxEntrySize {
		return Entry{}, errMalformed()
	}
	data, err := d.r.Peek(int(length))
	if err != nil {
		return Entry{}, notEOF(err)
	}
	entry, ok := parseEntry(data)
	if !ok {
		return Entry{}, errMalformed()
	}
	_, _ = d.r.Discard(len(data)) // It has been peeked at, so it is there.
	return entry, d.check(&entry)
}

func (d *Decoder) check(entry *Entry) error {
	if err := d.tally.Add(entry.Path); err != nil {
		return err
	}
	if entry.Size > MaxFileSize {
		return ErrTooLarge(entry.Path)
	}
	if entry.Kind == Link && (entry.Size == 0 || entry.Size > MaxLinkSize) {
		return errMalformed()
	}
	if !entry.Kind.HasContent() && entry.Version != (Version{Kind: entry.Kind}) {
		return errMalformed()
	}
	return CheckPath(entry.Path)
}

func parseEntry(data []byte) (entry Entry, ok bool) {
	const fixedSize = len(entry.Hash) + 3*8 + 1
	pathLength, n := binary.Uvarint(data)
	if n <= 0 || pathLength > maxEntrySize || len(data) < n+int(pathLength)+fixedSize {
		return entry, false
	}
	data = data[n:]
	entry.Path = string(data[:pathLength])
	data = data[pathLength:]
	data = data[copy(entry.Hash[:], data):]
	entry.Stamp = Stamp{
		Modified: int64(binary.LittleEndian.Uint64(data)),
		Changed:  int64(binary.LittleEndian.Uint64(data[8:])),
		Inode:    binary.LittleEndian.Uint64(data[16:]),
	}
	entry.Kind = Kind(data[24])
	data = data[25:]

	var numbers [4]uint64
	for i := range numbers {
		numbers[i], n = binary.Uvarint(data)
		if n <= 0 {
			return entry, false
		}
		data = data[n:]
	}
	entry.Size = int64(numbers[0])
	entry.Perm = fs.FileMode(numbers[1]).Perm()
	entry.Pack = uint32(numbers[2])
	entry.Offset = int64(numbers[3])
	return entry, entry.Kind <= Blocked && entry.Size >= 0 && entry.Offset >= 0
}

// NextInOrder is Next for a listing, which has files and links in the order of a walk.
func (d *Decoder) NextInOrder() (Entry, error) {
	entry, err := d.Next()
	if err != nil {
		return entry, err
	}
	if d.tally.count > MaxFiles {
		return entry, ErrTooManyFiles()
	}
	if !entry.Kind.HasContent() || pathfilter.Compare(d.previous, entry.Path) >= 0 {
		return entry, errMalformed()
	}
	d.previous = entry.Path
	return entry, nil
}

// Content returns what PutWithContent wrote after an entry. The caller reads all of it.
func (d *Decoder) Content(entry Entry) io.Reader { return &content{r: d.r, left: entry.Size} }

type content struct {
	r    io.Reader
	left int64
}

func (c *content) Read(p []byte) (int, error) {
	if c.left == 0 {
		return 0, io.EOF
	}
	n, err := c.r.Read(p[:min(int64(len(p)), c.left)])
	c.left -= int64(n)
	return n, notEOF(err)
}

const leaveOutHint = "Name what is not needed in .gitignore, or with --exclude (exclude)."

// ErrTooManyFiles refuses a workspace that is past MaxFiles.
func ErrTooManyFiles() error {
	return errdefs.New(api.CodeLimitExceeded, "a workspace holds at most %d files", MaxFiles).
		WithHint(leaveOutHint)
}

// ErrTooLarge refuses a file that is past MaxFileSize.
func ErrTooLarge(path string) error {
	return errdefs.New(api.CodeLimitExceeded,
		"%.300q is larger than the %d GiB that a file of a workspace can be", path, MaxFileSize>>30).
		WithHint(leaveOutHint)
}
