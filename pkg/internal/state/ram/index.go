package ram

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// PageSize is the unit in which RAM is compared and stored.
const PageSize = 4096

const (
	indexHeader = "MIRSUMS\x01"
	entrySize   = 24
)

// sum is the checksum of a page. That of a zero page is the zero value.
type sum struct{ low, high uint64 }

var (
	zeroPage     [PageSize]byte
	zeroPageHash = xxh3.Hash128(zeroPage[:])
)

func sumOf(page []byte) sum {
	hash := xxh3.Hash128(page)
	return sum{low: hash.Lo ^ zeroPageHash.Lo, high: hash.Hi ^ zeroPageHash.Hi}
}

func (s sum) isZero() bool { return s == sum{} }

// entry is what an index says of one page.
type entry struct {
	page, slot uint32
	sum        sum
}

func (e entry) appendTo(data []byte) []byte {
	data = binary.LittleEndian.AppendUint32(data, e.page)
	data = binary.LittleEndian.AppendUint32(data, e.slot)
	data = binary.LittleEndian.AppendUint64(data, e.sum.low)
	return binary.LittleEndian.AppendUint64(data, e.sum.high)
}

func decodeEntry(data []byte) entry {
	return entry{
		page: binary.LittleEndian.Uint32(data),
		slot: binary.LittleEndian.Uint32(data[4:]),
		sum:  sum{low: binary.LittleEndian.Uint64(data[8:]), high: binary.LittleEndian.Uint64(data[16:])},
	}
}

// checksumText is how a record spells the checksum of a whole file.
func checksumText(hash *xxh3.Hasher) string { return fmt.Sprintf("xxh3:%016x", hash.Sum64()) }

// indexWriter writes a new index.
type indexWriter struct {
	file   *os.File
	out    *bufio.Writer
	hash   *xxh3.Hasher
	count  int
	buffer []byte
}

func createIndex(path string) (*indexWriter, error) {
	file, err := createNew(path)
	if err != nil {
		return nil, err
	}
	w := &indexWriter{file: file, hash: xxh3.New()}
	// A bufio.Writer keeps its first error for Flush.
	w.out = bufio.NewWriterSize(io.MultiWriter(file, w.hash), 64<<10)
	_, _ = w.out.WriteString(indexHeader)
	return w, nil
}

func (w *indexWriter) add(e entry) {
	w.buffer = e.appendTo(w.buffer[:0])
	_, _ = w.out.Write(w.buffer)
	w.count++
}

// finish closes the index, and describes it in file.
func (w *indexWriter) finish(file *vm.PageFile) error {
	flushErr := w.out.Flush()
	file.Count = w.count
	file.IndexSum = checksumText(w.hash)
	return errors.Join(flushErr, w.file.Close())
}

func createNew(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// readIndex passes each entry of a file's index to visit. pages is how many the RAM has.
// The index is checked as a whole only at its end, so after an error no entry can be trusted.
func readIndex(dir string, file vm.PageFile, pages int, visit func(entry) error) error {
	index, err := os.Open(filepath.Join(dir, file.Index))
	if err != nil {
		return err
	}
	defer index.Close()
	hash := xxh3.New()
	in := io.TeeReader(index, hash)

	header := make([]byte, len(indexHeader))
	if err := readIndexPart(in, header, file.Index); err != nil {
		return err
	}
	if string(header) != indexHeader {
		return damaged(file.Index, "is not an index of pages")
	}
	const entriesPerRead = 2048
	buffer := make([]byte, entriesPerRead*entrySize)
	for left := file.Count; left > 0; left -= entriesPerRead {
		block := buffer[:min(left, entriesPerRead)*entrySize]
		if err := readIndexPart(in, block, file.Index); err != nil {
			return err
		}
		for data := range slices.Chunk(block, entrySize) {
			e := decodeEntry(data)
			if int64(e.page) >= int64(pages) {
				return damaged(file.Index, "lists a page outside the RAM")
			}
			if err := visit(e); err != nil {
				return err
			}
		}
	}
	// Anything that follows the entries spoils the checksum.
	_, _ = in.Read(buffer[:1])
	if checksumText(hash) != file.IndexSum {
		return damaged(file.Index, "does not match its checksum")
	}
	return nil
}

func readIndexPart(in io.Reader, part []byte, name string) error {
	_, err := io.ReadFull(in, part)
	if isCutShort(err) {
		return damaged(name, "is cut short")
	}
	return err
}
