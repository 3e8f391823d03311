package gitrepo

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// maxIndexSize is the index of about two million files.
const maxIndexSize = 256 << 20

// Index is the files that a repository tracks.
type Index struct {
	// blobs has the object name of each path, relative to the work tree.
	blobs map[string]gitobject.ID
}

// Tracks reports whether the index has a slash-separated path.
func (i Index) Tracks(path string) bool {
	_, ok := i.blobs[path]
	return ok
}

// Paths yields the tracked paths, in no order.
func (i Index) Paths() iter.Seq[string] { return maps.Keys(i.blobs) }

// Holds reports whether the index has a path with exactly this content.
func (i Index) Holds(path string, content []byte) bool {
	if !i.Tracks(path) {
		return false
	}
	return i.blobs[path] == i.blobs[path].Format().IDOf(gitobject.TypeBlob, content)
}

// IndexPath returns the file that ReadIndex reads.
func (r Repository) IndexPath() string { return filepath.Join(r.GitDir, "index") }

// ReadIndex reads the index. A repository without one tracks nothing.
func (r Repository) ReadIndex() (Index, error) {
	entries, err := r.IndexEntries()
	if err != nil {
		return Index{}, err
	}
	index := Index{blobs: make(map[string]gitobject.ID, len(entries))}
	for _, entry := range entries {
		index.blobs[entry.Path] = entry.ID
	}
	return index, nil
}

// IndexEntries returns all that the index says, in its order.
func (r Repository) IndexEntries() ([]IndexEntry, error) {
	hashSize := r.ObjectFormat().Size()
	file, err := readIndexFile(r.IndexPath(), hashSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || file.split == nil {
		return file.entries, err
	}
	shared, err := readIndexFile(filepath.Join(r.GitDir, "sharedindex."+file.split.base), hashSize)
	if err != nil {
		return nil, err
	}
	entries := file.split.merge(shared.entries, file.entries)
	SortIndex(entries)
	return entries, nil
}

type indexFile struct {
	entries []IndexEntry
	// split is set when the entries are changes to a shared index.
	split *splitIndex
}

func readIndexFile(path string, hashSize int) (indexFile, error) {
	source, size, err := OpenFile(path, maxIndexSize)
	if err != nil {
		return indexFile{}, err
	}
	defer source.Close()
	file, err := parseIndex(source, size, hashSize)
	if err != nil {
		return indexFile{}, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return file, nil
}

var errBadIndex = errors.New("it is not a Git index of version 2, 3 or 4")

// parseIndex reads the format that gitformat-index(5) describes.
func parseIndex(source io.Reader, size int64, hashSize int) (indexFile, error) {
	// A large index is read through a window, which halves the memory that it takes.
	const headerSize, windowSize = 12, 32 << 10
	buffered := bufio.NewReaderSize(io.LimitReader(source, size), 8*windowSize)
	header, _ := buffered.Peek(headerSize)
	in := &cursor{rest: header}
	signature := string(in.take(4))
	version := in.uint32()
	count := in.uint32()
	if signature != "DIRC" || version < 2 || version > 4 {
		return indexFile{}, errBadIndex
	}

	file := indexFile{entries: make([]IndexEntry, 0, min(int(count), int(size)/minEntrySize))}
	previous := ""
	pathBytes := 0
	_, _ = buffered.Discard(headerSize)
	for range count {
		window, _ := buffered.Peek(windowSize) // it is shorter at the end
		in.rest = window
		entry := in.entry(version, hashSize, previous)
		// In version 4 a small file can stand for endless long paths.
		pathBytes += len(entry.Path)
		if in.failed || pathBytes > maxIndexSize {
			return indexFile{}, errBadIndex
		}
		file.entries = append(file.entries, entry)
		previous = entry.Path
		_, _ = buffered.Discard(len(window) - len(in.rest))
	}

	// Extensions follow, and last a checksum.
	rest, err := io.ReadAll(buffered)
	if err != nil {
		return indexFile{}, err
	}
	in.rest = rest
	for len(in.rest) > hashSize && !in.failed {
		name := string(in.take(4))
		content := &cursor{rest: in.take(int(in.uint32()))}
		if name == "link" {
			file.split = content.splitIndex(hashSize)
		}
		if content.failed {
			return indexFile{}, errBadIndex
		}
	}
	if in.failed {
		return indexFile{}, errBadIndex
	}
	return file, nil
}

// cursor reads a binary format. After a read past the end, failed is set and all
// reads give nothing.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest = nil
		c.failed = true
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

// number reads a big-endian number of size bytes.
func (c *cursor) number(size int) uint64 {
	var padded [8]byte
	copy(padded[8-size:], c.take(size))
	return binary.BigEndian.Uint64(padded[:])
}

func (c *cursor) uint32() uint32 { return uint32(c.number(4)) }

// entry reads one entry of the index. previous is the path of the one before it.
func (c *cursor) entry(version uint32, hashSize int, previous string) IndexEntry {
	before := len(c.rest)
	var entry IndexEntry
	for _, field := range entry.numbers() {
		*field = c.uint32()
	}
	entry.ID = gitobject.NewID(c.take(hashSize))
	flags := IndexFlags(c.number(2))
	if flags&flagExtended != 0 {
		flags |= IndexFlags(c.number(2)) << 16
	}
	entry.Flags = flags & keptFlags
	// Version 4 stores a path as what to cut off the one before, and what to add.
	if version == 4 {
		cut := c.varint()
		if cut > len(previous) {
			c.failed = true
			return entry
		}
		entry.Path = previous[:len(previous)-cut]
	}
	entry.Path += string(c.take(bytes.IndexByte(c.rest, 0)))
	c.take(1) // the NUL that ends the path
	if version < 4 {
		// An entry is padded to a multiple of eight bytes.
		size := before - len(c.rest)
		c.take((8 - size%8) % 8)
	}
	return entry
}

// varint reads Git's offset encoding, as far as the length of a path needs it.
func (c *cursor) varint() int {
	value := 0
	for range 4 {
		digit := int(c.number(1))
		value |= digit & 0x7f
		if digit&0x80 == 0 {
			return value
		}
		value = (value + 1) << 7
	}
	c.failed = true
	return 0
}
