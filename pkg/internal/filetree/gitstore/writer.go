package gitstore

import (
	"bufio"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

const bufferSize = 128 << 10

// Writer takes the objects of a new pack.
type Writer struct {
	ctx     context.Context
	out     *summingWriter
	entries []written
	zlib    *zlib.Writer
	buffer  []byte
}

// written is what the index says of an entry.
type written struct {
	id     gitobject.ID
	crc    uint32
	offset int64
}

// WritePack makes a pack and its index in dir, of the count objects that fill adds. It
// returns the name of the two files, without an extension.
func WritePack(
	ctx context.Context, dir string, format gitobject.Format, count int, fill func(*Writer) error,
) (string, error) {
	w := &Writer{ctx: ctx, entries: make([]written, 0, count), buffer: make([]byte, bufferSize)}
	w.zlib, _ = zlib.NewWriterLevel(nil, zlib.BestSpeed) // the level is valid
	unnamed := filepath.Join(dir, "unnamed.pack")
	sum, err := writeSummed(unnamed, format, func(out *summingWriter) error {
		w.out = out
		out.put([]byte(packSignature))
		out.putNumber(uint32(count))
		return fill(w)
	})
	if err != nil {
		return "", err
	}
	if len(w.entries) != count {
		return "", fmt.Errorf("a pack of %d objects got %d", count, len(w.entries))
	}
	name := fmt.Sprintf("pack-%x", sum)
	if err := os.Rename(unnamed, filepath.Join(dir, name+".pack")); err != nil {
		return "", err
	}
	_, err = writeSummed(filepath.Join(dir, name+".idx"), format, func(out *summingWriter) error {
		writeIndex(out, w.entries)
		out.put(sum)
		return nil
	})
	return name, err
}

// Add compresses an object into the pack.
func (w *Writer) Add(id gitobject.ID, kind gitobject.Type, size int64, content io.Reader) error {
	return w.addEntry(id, encodeHeader(kind, size), func() error {
		w.zlib.Reset(w.out)
		if err := w.copy(w.zlib, content, size); err != nil {
			return err
		}
		return w.zlib.Close()
	})
}

func (w *Writer) addCompressed(id gitobject.ID, header []byte, size int64, data io.Reader) error {
	return w.addEntry(id, header, func() error { return w.copy(w.out, data, size) })
}

func (w *Writer) addEntry(id gitobject.ID, header []byte, writeData func() error) error {
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	offset := w.out.size
	w.out.crc = 0
	w.out.put(header)
	if err := writeData(); err != nil {
		return err
	}
	w.entries = append(w.entries, written{id: id, crc: w.out.crc, offset: offset})
	return nil
}

func (w *Writer) copy(to io.Writer, from io.Reader, size int64) error {
	copied, err := io.CopyBuffer(to, io.LimitReader(from, size), w.buffer)
	if err == nil && copied != size {
		return io.ErrUnexpectedEOF
	}
	return err
}

func writeIndex(out *summingWriter, entries []written) {
	slices.SortFunc(entries, func(a, b written) int { return a.id.Compare(b.id) })
	out.put([]byte(indexSignature))
	count := 0
	for first := range 256 {
		for count < len(entries) && int(entries[count].id.Bytes()[0]) == first {
			count++
		}
		out.putNumber(uint32(count))
	}
	for _, entry := range entries {
		out.put(entry.id.Bytes())
	}
	for _, entry := range entries {
		out.putNumber(entry.crc)
	}
	var largeOffsets []byte
	for _, entry := range entries {
		if entry.offset < largeOffset {
			out.putNumber(uint32(entry.offset))
			continue
		}
		out.putNumber(uint32(largeOffset + len(largeOffsets)/8))
		largeOffsets = binary.BigEndian.AppendUint64(largeOffsets, uint64(entry.offset))
	}
	out.put(largeOffsets)
}

// summingWriter keeps the checksums of what passes through it.
type summingWriter struct {
	file *bufio.Writer
	sum  hash.Hash
	crc  uint32
	size int64
}

func (s *summingWriter) Write(data []byte) (int, error) {
	s.sum.Write(data)
	s.crc = crc32.Update(s.crc, crc32.IEEETable, data)
	s.size += int64(len(data))
	return s.file.Write(data)
}

// put leaves an error to the final flush, which repeats it.
func (s *summingWriter) put(data []byte) { _, _ = s.Write(data) }

func (s *summingWriter) putNumber(number uint32) { s.put(binary.BigEndian.AppendUint32(nil, number)) }

// writeSummed makes a file that ends in the checksum of its content, and returns that.
func writeSummed(path string, format gitobject.Format, fill func(*summingWriter) error) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return nil, err
	}
	out := &summingWriter{file: bufio.NewWriterSize(file, bufferSize), sum: format.NewHash()}
	if err := fill(out); err != nil {
		_ = file.Close()
		return nil, err
	}
	sum := out.sum.Sum(nil)
	out.put(sum)
	return sum, errors.Join(out.file.Flush(), file.Close())
}
