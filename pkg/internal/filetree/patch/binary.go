package patch

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"sync"
)

// writeBinary writes a binary patch. It holds neither content in memory, and so reads
// each twice: Git wants the hashes first.
func (c *change) writeBinary(p printer) error {
	oldHash, newHash := c.Old.newBlobHash(), c.New.newBlobHash()
	if err := c.Old.copyTo(oldHash); err != nil {
		return err
	}
	if err := c.New.copyTo(newHash); err != nil {
		return err
	}
	c.writeHeader(p)
	c.writeIndex(p, oldHash, newHash, fullID)
	p.line("GIT binary patch")
	if err := writeLiteral(p, c.New); err != nil {
		return err
	}
	// The old content is for git apply --reverse.
	return writeLiteral(p, c.Old)
}

// compressors are kept, since each has a megabyte of tables and most files are small.
var compressors = sync.Pool{New: func() any {
	compressor, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed) // Only a bad level fails.
	return compressor
}}

func writeLiteral(p printer, side Side) error {
	p.line("literal %d", side.Size)
	encoder := &base85Writer{out: p.out}
	compressor := compressors.Get().(*zlib.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(encoder)
	if err := side.copyTo(compressor); err != nil {
		return err
	}
	if err := compressor.Close(); err != nil {
		return err
	}
	if err := encoder.flush(); err != nil {
		return err
	}
	p.line("")
	return nil
}

const (
	// base85Digits are those of RFC 1924.
	base85Digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" +
		"!#$%&()*+-;<=>?@^_`{|}~"
	// lineLengths has the letter that begins a line of 1 byte, of 2 bytes, and so on.
	lineLengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
)

// base85Writer writes the lines of a binary patch.
type base85Writer struct {
	out     *bufio.Writer
	pending [len(lineLengths)]byte
	count   int
	line    []byte
}

func (w *base85Writer) Write(data []byte) (int, error) {
	for done := 0; done < len(data); {
		copied := copy(w.pending[w.count:], data[done:])
		w.count += copied
		done += copied
		if w.count < len(w.pending) {
			break
		}
		if err := w.flush(); err != nil {
			return done, err
		}
	}
	return len(data), nil
}

// flush writes the pending bytes as one line. Each four, padded with zeros, are five digits.
func (w *base85Writer) flush() error {
	if w.count == 0 {
		return nil
	}
	clear(w.pending[w.count:])
	line := append(w.line[:0], lineLengths[w.count-1])
	for i := 0; i < w.count; i += 4 {
		value := binary.BigEndian.Uint32(w.pending[i:])
		var digits [5]byte
		for place := len(digits) - 1; place >= 0; place-- {
			digits[place] = base85Digits[value%85]
			value /= 85
		}
		line = append(line, digits[:]...)
	}
	w.count = 0
	w.line = append(line, '\n')
	_, err := w.out.Write(w.line)
	return err
}
