package textfile

import (
	"bytes"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// Encoding is the byte-order mark that a file begins with. It is for code that
// writes a file back as it was, or that reads from the middle of one.
type Encoding string

// The encodings.
const (
	Unmarked Encoding = ""
	UTF8     Encoding = "\xef\xbb\xbf"
	UTF16LE  Encoding = "\xff\xfe"
	UTF16BE  Encoding = "\xfe\xff"
)

// EncodingOf returns the encoding of the file that begins with head.
func EncodingOf(head []byte) Encoding {
	for _, e := range []Encoding{UTF8, UTF16LE, UTF16BE} {
		if bytes.HasPrefix(head, []byte(e)) {
			return e
		}
	}
	return Unmarked
}

// IsUTF16 reports whether e is UTF-16, in either byte order.
func (e Encoding) IsUTF16() bool { return e == UTF16LE || e == UTF16BE }

// Codec converts the text after the mark.
func (e Encoding) Codec() encoding.Encoding {
	switch e {
	case UTF16LE:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case UTF16BE:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	default:
		return encoding.Nop
	}
}

// Encode undoes Decode: it returns a whole file, with its mark.
func (e Encoding) Encode(text []byte) []byte {
	encoded, _ := e.Codec().NewEncoder().Bytes(text) // Bad UTF-8 becomes U+FFFD, so nothing fails.
	return append([]byte(e), encoded...)
}

// LineEnd returns the offset after the first newline in data, or -1. The data
// must not begin in the middle of a UTF-16 code unit.
func (e Encoding) LineEnd(data []byte) int {
	if !e.IsUTF16() {
		if at := bytes.IndexByte(data, '\n'); at >= 0 {
			return at + 1
		}
		return -1
	}
	newline := [2]byte{'\n', 0}
	if e == UTF16BE {
		newline = [2]byte{0, '\n'}
	}
	for at := 0; at+2 <= len(data); at += 2 {
		if [2]byte(data[at:]) == newline {
			return at + 2
		}
	}
	return -1
}
