package gitrepo

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"iter"
	"maps"
	"path/filepath"
)

// maxIndexSize is the index of about two million files.
const maxIndexSize = 256 << 20

// Index is the files that a repository tracks.
type Index struct {
	// blobs has the object name of each path, relative to the work tree.
	blobs   map[string]string
	newHash func() hash.Hash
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
	sum := i.newHash()
	fmt.Fprintf(sum, "blob %d\x00", len(content))
	sum.Write(content)
	return i.blobs[path] == string(sum.Sum(nil))
}

// IndexPath returns the file that ReadIndex reads.
func (r Repository) IndexPath() string { return filepath.Join(r.GitDir, "index") }

// ReadIndex reads the index. A repository without one tracks nothing.
func (r Repository) ReadIndex() (Index, error) {
	index := Index{blobs: map[string]string{}, newHash: sha1.New}
	if r.objectFormat() == "sha256" {
		index.newHash = sha256.New
	}
	hashSize := index.newHash().Size()

	file, err := readIndexFile(r.IndexPath(), hashSize)
	if errors.Is(err, fs.ErrNotExist) {
		return index, nil
	}
	if err != nil {
		return Index{}, err
	}
	if file.split != nil {
		sharedPath := filepath.Join(r.GitDir, "sharedindex."+file.split.base)
		shared, err := readIndexFile(sharedPath, hashSize)
		if err != nil {
			return Index{}, err
		}
		file.entries = file.split.merge(shared.entries, file.entries)
	}
	for _, entry := range file.entries {
		index.blobs[entry.path] = entry.blob
	}
	return index, nil
}

func (r Repository) objectFormat() string {
	// If the settings cannot be read, neither can an index of the other format.
	data, _ := ReadFile(filepath.Join(r.CommonDir, "config"), MaxConfigSize)
	config, _ := ParseConfig(data)
	return config.Get("extensions.objectformat")
}

type indexEntry struct{ path, blob string }

type indexFile struct {
	entries []indexEntry
	// split is set when the entries are changes to a shared index.
	split *splitIndex
}

func readIndexFile(path string, hashSize int) (indexFile, error) {
	data, err := ReadFile(path, maxIndexSize)
	if err != nil {
		return indexFile{}, err
	}
	file, err := parseIndex(data, hashSize)
	if err != nil {
		return indexFile{}, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return file, nil
}

var errBadIndex = errors.New("it is not a Git index of version 2, 3 or 4")

// parseIndex reads the format that gitformat-index(5) describes.
func parseIndex(data []byte, hashSize int) (indexFile, error) {
	in := &cursor{rest: data}
	signature := string(in.take(4))
	version := in.uint32()
	count := in.uint32()
	if signature != "DIRC" || version < 2 || version > 4 {
		return indexFile{}, errBadIndex
	}

	var file indexFile
	previous := ""
	pathBytes := 0
	for range count {
		entry := in.entry(version, hashSize, previous)
		// In version 4 a small file can stand for endless long paths.
		pathBytes += len(entry.path)
		if in.failed || pathBytes > maxIndexSize {
			return indexFile{}, errBadIndex
		}
		file.entries = append(file.entries, entry)
		previous = entry.path
	}

	// Extensions follow, and last a checksum.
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
func (c *cursor) entry(version uint32, hashSize int, previous string) indexEntry {
	const (
		statSize      = 40
		extendedFlags = 0x4000
	)
	before := len(c.rest)
	c.take(statSize)
	entry := indexEntry{blob: string(c.take(hashSize))}
	if c.number(2)&extendedFlags != 0 {
		c.take(2)
	}
	// Version 4 stores a path as what to cut off the one before, and what to add.
	if version == 4 {
		cut := c.varint()
		if cut > len(previous) {
			c.failed = true
			return entry
		}
		entry.path = previous[:len(previous)-cut]
	}
	entry.path += string(c.take(bytes.IndexByte(c.rest, 0)))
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
