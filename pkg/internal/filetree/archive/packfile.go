package archive

import (
	"archive/tar"
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const (
	// A large file goes in large pieces, since each has a cost of its own, and since
	// nothing reads ahead of an uncached read.
	largeRead      = 2 << 20
	largeReadsFrom = 8 * largeRead
	// maxGenerated bounds what a file may hold past the size that it states. Some in /proc
	// never end.
	maxGenerated = 1 << 30
)

// isGenerated recognises the files of /proc and /sys, which the kernel makes up as they
// are read. They state a size of nothing or of one page, whatever they hold.
func isGenerated(info fs.FileInfo) bool {
	if hostfs.Allocated(info) != 0 {
		return false
	}
	return info.Size() == 0 || info.Size() == int64(os.Getpagesize())
}

// addFile sends what reading a file gives, whatever size it states, and closes it.
func (p *packer) addFile(name string, file *os.File) error {
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	sparse := !p.source.PlainTar && hasHoles(file, info)
	if !sparse && info.Size() < bufferSize {
		n, err := contentOf(file).readAt(p.buffer, 0)
		if err != nil {
			return p.skipOrFail(name, info, err)
		}
		if n < len(p.buffer) {
			return p.addContent(name, info, p.buffer[:n])
		}
		// It filled the buffer, so it is larger than it says.
	}
	return p.addLargeFile(name, file, info, sparse)
}

func (p *packer) addLargeFile(name string, file *os.File, info fs.FileInfo, sparse bool) error {
	large := &largeFile{
		name:    name,
		file:    file,
		before:  info,
		sparse:  sparse,
		content: contentOf(file),
		buffer:  p.bufferFor(info.Size()),
	}
	if p.source.UncachedFrom > 0 && info.Size() >= p.source.UncachedFrom {
		large.content.bypassCache()
	}
	send := p.sendPieces
	if p.source.PlainTar {
		send = p.sendPlain
	}
	size, err := send(large)
	if err != nil {
		return err
	}
	p.report.Files++
	p.report.Bytes += size
	if large.changed() {
		p.report.noteChanged(name)
	}
	return nil
}

func (p *packer) bufferFor(fileSize int64) []byte {
	if fileSize < largeReadsFrom {
		return p.buffer
	}
	if p.largeBuffer == nil {
		p.largeBuffer = make([]byte, largeRead)
	}
	return p.largeBuffer
}

// hasHoles asks the file system, since a compressed file also takes less than its size.
func hasHoles(file *os.File, info fs.FileInfo) bool {
	if hostfs.Allocated(info) >= info.Size() {
		return false
	}
	hole, err := file.Seek(0, unix.SEEK_HOLE)
	if err != nil || hole >= info.Size() {
		return false
	}
	// Some of the kernel's files answer 0 to any seek. No offset is both a hole and data.
	data, err := file.Seek(hole, unix.SEEK_DATA)
	return errors.Is(err, unix.ENXIO) || (err == nil && data > hole)
}

// largeFile is a file that is sent while it is being read.
type largeFile struct {
	name    string
	file    *os.File
	before  fs.FileInfo
	sparse  bool
	content *content
	buffer  []byte
}

func (f *largeFile) changed() bool {
	now, err := f.file.Stat()
	if err != nil || now.Size() != f.before.Size() {
		return true
	}
	return !isGenerated(now) && !now.ModTime().Equal(f.before.ModTime())
}

// pieceFunc takes the data that a file has at an offset.
type pieceFunc func(offset int64, data []byte) error

// readRange reads from offset up to end, or to the end of the file, and returns how far it came.
func (f *largeFile) readRange(offset, end int64, take pieceFunc) (int64, error) {
	for offset < end {
		piece := f.buffer[:min(int64(len(f.buffer)), end-offset)]
		n, err := f.content.readAt(piece, offset)
		if err != nil {
			return offset, unreadable(f.file.Name(), err)
		}
		if n == 0 {
			break
		}
		if err := take(offset, piece[:n]); err != nil {
			return offset, err
		}
		offset += int64(n)
	}
	return offset, nil
}

// sendPieces returns the size of the copy. A file that shrinks ends early, and one that
// grows is followed only once, since it might never stop.
func (p *packer) sendPieces(f *largeFile) (size int64, err error) {
	if err := p.out.WriteHeader(header(typePieces, f.name, f.before)); err != nil {
		return 0, err
	}
	expected := f.before.Size()
	read := f.readAll
	if f.sparse {
		expected = hostfs.Allocated(f.before)
		read = f.readExtents
	}
	if err := writeNumbers(p.raw, expected); err != nil {
		return 0, err
	}
	size, err = read(func(offset int64, data []byte) error {
		return writePiece(p.raw, offset, data)
	})
	if err != nil {
		return 0, err
	}
	return size, writePiece(p.raw, size, nil)
}

// readAll gives all of the file to take, and returns its size.
func (f *largeFile) readAll(take pieceFunc) (int64, error) {
	stated := f.before.Size()
	size, err := f.readRange(0, stated, take)
	if err != nil || size < stated {
		return size, err
	}
	now, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	if now.Size() != stated {
		return f.readRange(size, now.Size(), take)
	}
	// The file has not grown. If it gives more all the same, it is one of the kernel's.
	limit := stated + min(maxGenerated, math.MaxInt64-stated)
	size, err = f.readRange(size, limit, take)
	if err != nil {
		return size, err
	}
	if size == limit {
		return size, errdefs.New(api.CodeLimitExceeded,
			"%s holds over %d bytes more than its size says", f.file.Name(), maxGenerated).
			WithHint("Exclude it, or read a part of it with a command.")
	}
	return size, nil
}

// readExtents is readAll without the holes.
func (f *largeFile) readExtents(take pieceFunc) (int64, error) {
	size := f.before.Size()
	var reached int64
	for extent, err := range hostfs.Extents(f.file) {
		if err != nil {
			return 0, unreadable(f.file.Name(), err)
		}
		if extent.Offset >= size || extent.Length <= 0 {
			break
		}
		end := min(extent.Offset+extent.Length, size)
		reached, err = f.readRange(extent.Offset, end, take)
		if err != nil {
			return 0, err
		}
	}
	now, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return max(reached, min(size, now.Size())), nil
}

// sendPlain sends as many bytes as the file had at first.
func (p *packer) sendPlain(f *largeFile) (int64, error) {
	entry := header(tar.TypeReg, f.name, f.before)
	entry.Size = f.before.Size()
	if err := p.out.WriteHeader(entry); err != nil {
		return 0, err
	}
	size, err := f.readRange(0, entry.Size, func(_ int64, data []byte) error {
		_, err := p.out.Write(data)
		return err
	})
	if err != nil {
		return size, err
	}
	// A file that states a small size comes here only if it has turned out to hold more.
	if size < entry.Size || entry.Size < bufferSize {
		return size, errdefs.New(api.CodeWrongState,
			"%s does not have the size that it had when its copy began", f.file.Name()).
			WithHint("Wait until nothing writes to it, then copy again.")
	}
	return size, nil
}

// content reads a file that was opened with O_NONBLOCK. An os.File would wait for ever for one
// such as /proc/kmsg.
type content struct {
	fd       int
	path     string
	uncached bool
}

func contentOf(file *os.File) *content { return &content{fd: int(file.Fd()), path: file.Name()} }

// readAt fills p, unless the file ends or has no more for now.
func (c *content) readAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		n, err := unix.Pread(c.fd, p[done:], offset+int64(done))
		if errors.Is(err, unix.ESPIPE) {
			n, err = unix.Read(c.fd, p[done:]) // some of the kernel's files have no offsets
		}
		switch {
		case errors.Is(err, unix.EINTR):
			// Try again.
		case errors.Is(err, unix.EINVAL) && c.uncached:
			c.useCache() // Direct reads must be aligned, which the end of a file is not.
		case errors.Is(err, unix.EAGAIN), err == nil && n == 0:
			return done, nil
		case err != nil:
			return done, &fs.PathError{Op: "read", Path: c.path, Err: err}
		default:
			done += n
		}
	}
	return done, nil
}
