package archive

import (
	"encoding/binary"
	"io"

	"golang.org/x/sys/unix"
)

// typePieces is the type of an entry that is Mirage's own. A tar header promises a size, which
// is not known of a file in /proc or of one that changes, and archive/tar writes no holes.
//
// The header has no content. After it comes the number of bytes of data to expect, and then
// pieces in the order of their offsets: each is an offset, a length and that many bytes. The
// last piece is empty, and its offset is the file's size. Numbers are big-endian and 64 bits wide.
const typePieces = 'P'

func writeNumbers(w io.Writer, numbers ...int64) error {
	var encoded []byte
	for _, number := range numbers {
		encoded = binary.BigEndian.AppendUint64(encoded, uint64(number))
	}
	_, err := w.Write(encoded)
	return err
}

func readNumber(r io.Reader) (int64, error) {
	var encoded [8]byte
	if _, err := io.ReadFull(r, encoded[:]); err != nil {
		return 0, err
	}
	number := int64(binary.BigEndian.Uint64(encoded[:]))
	if number < 0 {
		return 0, malformed("it has a negative size or offset")
	}
	return number, nil
}

func readPieceHeader(r io.Reader) (offset, length int64, err error) {
	offset, err = readNumber(r)
	if err != nil {
		return 0, 0, err
	}
	length, err = readNumber(r)
	return offset, length, err
}

func writePiece(w io.Writer, offset int64, data []byte) error {
	if err := writeNumbers(w, offset, int64(len(data))); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

// readPieces checks each piece of one file against the limits, and gives it to take. It returns
// the file's size.
func (u *unpacker) readPieces(r io.Reader, take func(offset int64, data io.Reader) error) (int64, error) {
	var end int64 // of the piece before
	for {
		offset, length, err := readPieceHeader(r)
		if err != nil {
			return 0, err
		}
		if offset < end {
			return 0, malformed("the pieces of a file are out of order")
		}
		if offset > maxApparentBytes-u.report.Bytes {
			return 0, tooLarge(maxApparentBytes)
		}
		if length == 0 {
			return offset, nil
		}
		if err := u.checkData(length); err != nil {
			return 0, err
		}
		if err := u.checkSpace(u.open[len(u.open)-1], length); err != nil {
			return 0, err
		}
		if err := take(offset, io.LimitReader(r, length)); err != nil {
			return 0, err
		}
		u.received += length
		end = offset + length
	}
}

// writePieces fills the empty file fd. What no piece covers stays a hole.
func (u *unpacker) writePieces(fd int, r io.Reader, buffer []byte) (int64, error) {
	size, err := u.readPieces(r, func(offset int64, data io.Reader) error {
		if _, err := unix.Seek(fd, offset, io.SeekStart); err != nil {
			return err
		}
		_, err := io.CopyBuffer(descriptor(fd), data, buffer)
		return err
	})
	if err != nil {
		return 0, err
	}
	return size, unix.Ftruncate(fd, size)
}

// skipPieces passes over a file that is left out.
func (u *unpacker) skipPieces(r io.Reader) error {
	_, err := u.readPieces(r, func(_ int64, data io.Reader) error {
		_, err := io.Copy(io.Discard, data)
		return err
	})
	return err
}
