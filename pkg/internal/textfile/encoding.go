package textfile

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"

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
	// Bad UTF-8 becomes U+FFFD, so nothing fails.
	encoded, _ := e.Codec().NewEncoder().Bytes(text)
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

// TrimPartialEnd drops the start of a character that a cut has left at the end of data.
func (e Encoding) TrimPartialEnd(data []byte) []byte {
	if e.IsUTF16() {
		data = data[:len(data)-len(data)%2]
		if len(data) > 0 && e.unit(data[len(data)-2:])&surrogateMask == highSurrogate {
			return data[:len(data)-2]
		}
		return data
	}
	for at := len(data) - 1; at >= max(len(data)-utf8.UTFMax+1, 0); at-- {
		if utf8.RuneStart(data[at]) && !utf8.FullRune(data[at:]) {
			return data[:at]
		}
	}
	return data
}

// PartialStartLen returns how many bytes at the start of data, which lies at offset in
// its file, belong to a character that began earlier.
func (e Encoding) PartialStartLen(data []byte, offset int64) int {
	n := 0
	if e.IsUTF16() {
		n = min(int(offset%2), len(data))
		if len(data) >= n+2 && e.unit(data[n:])&surrogateMask == lowSurrogate {
			n += 2
		}
		return n
	}
	for n < min(len(data), utf8.UTFMax-1) && !utf8.RuneStart(data[n]) {
		n++
	}
	return n
}

// UTF-16 writes some characters as two code units, a high surrogate and then a low one.
// surrogateMask keeps the bits that say which of them a unit is.
const (
	surrogateMask = 0xfc00
	highSurrogate = 0xd800
	lowSurrogate  = 0xdc00
)

// unit returns the first UTF-16 code unit of data.
func (e Encoding) unit(data []byte) uint16 {
	if e == UTF16BE {
		return binary.BigEndian.Uint16(data)
	}
	return binary.LittleEndian.Uint16(data)
}

// IsBinary reports whether decoded bytes are no text. That is so if they hold a
// NUL, or if they are not UTF-8 and hold a control byte that text has no use for.
func IsBinary(text []byte) bool {
	if bytes.IndexByte(text, 0) >= 0 {
		return true
	}
	const usual = "\a\b\t\n\v\f\r\x1a\x1b"
	isUnusual := func(b byte) bool { return b < ' ' && strings.IndexByte(usual, b) < 0 }
	return !utf8.Valid(text) && slices.ContainsFunc(text, isUnusual)
}
