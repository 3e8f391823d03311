package files

import (
	"bufio"
	"bytes"
	"io"
	"regexp"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// lineReader reads a file's lines as UTF-8, without their ends. A line of any
// length takes little memory: a long one is read from the file again as needed.
type lineReader struct {
	source source
	pieces *bufio.Scanner

	// start and end are the offsets of the present line and of the next.
	start, end int64
	// text is the present line, unless that is long.
	text []byte
	// long says that the line is longer than a piece, and has to be read with reread.
	long bool
}

// newLineReader starts reading at offset, which must be the start of a line.
func newLineReader(s source, offset int64, buffer []byte) *lineReader {
	if offset == 0 {
		offset = s.textStart()
	}
	return &lineReader{source: s, pieces: s.pieces(offset, buffer), end: offset}
}

// next moves to the next line, and reports whether there is one.
func (r *lineReader) next() bool {
	r.start = r.end
	count := 0
	var piece []byte
	for r.pieces.Scan() {
		piece = r.pieces.Bytes()
		r.end += int64(len(piece))
		count++
		if r.source.endsLine(piece) || len(piece) < pieceSize {
			break
		}
		piece = nil // The next scan overwrites it.
	}
	r.long = count > 1 || piece == nil
	if r.source.encoding.IsUTF16() {
		// This cannot fail, since bad UTF-16 becomes U+FFFD.
		piece, _ = r.source.encoding.Codec().NewDecoder().Bytes(piece)
	}
	r.text = bytes.TrimSuffix(bytes.TrimSuffix(piece, []byte("\n")), []byte("\r"))
	return count > 0
}

// err returns the error that ended the lines early.
func (r *lineReader) err() error { return r.pieces.Err() }

// reread returns the text of the present line from the file.
func (r *lineReader) reread() *bufio.Reader {
	codec := r.source.encoding.Codec()
	// Leave out the LF or CRLF at the end.
	end := r.end
	for _, character := range []string{"\n", "\r"} {
		encoded, _ := codec.NewEncoder().Bytes([]byte(character))
		last := make([]byte, len(encoded))
		n, _ := r.source.content.ReadAt(last, end-int64(len(last)))
		if bytes.Equal(last[:n], encoded) {
			end -= int64(n)
		}
	}
	raw := io.NewSectionReader(r.source.content, r.start, end-r.start)
	return bufio.NewReaderSize(codec.NewDecoder().Reader(raw), pieceSize)
}

// find returns where pattern first matches in the present line, or -1.
func (r *lineReader) find(pattern *regexp.Regexp) int {
	if !r.long {
		if !pattern.Match(r.text) { // This is quicker than FindIndex, and most lines fail.
			return -1
		}
		return pattern.FindIndex(r.text)[0]
	}
	text := r.reread()
	prefix, _ := pattern.LiteralPrefix()
	skipped, found := skipTo(text, prefix)
	if !found {
		return -1
	}
	match := pattern.FindReaderIndex(text)
	if match == nil {
		return -1
	}
	return skipped + match[0]
}

// skipTo discards the text in which no match can begin, since a regular
// expression is slow on a stream. It leaves one byte before the prefix, so that
// ^ does not match there.
func skipTo(text *bufio.Reader, prefix string) (skipped int, found bool) {
	wanted := []byte(prefix[:min(len(prefix), 256)])
	for {
		window, err := text.Peek(text.Size())
		if at := bytes.Index(window, wanted); at >= 0 {
			n, _ := text.Discard(max(at-1, 0))
			return skipped + n, true
		}
		if err != nil {
			return skipped, false
		}
		n, _ := text.Discard(len(window) - len(wanted))
		skipped += n
	}
}

// excerpt returns the present line, or of a long one the part around the offset at.
func (r *lineReader) excerpt(at int) string {
	line := r.text
	if r.long {
		// The window is wider than the excerpt, which then marks both of its cuts.
		text := r.reread()
		skipped, _ := text.Discard(max(at-2*wire.MaxMatchLine, 0))
		line, _ = text.Peek(4 * wire.MaxMatchLine)
		at -= skipped
	}
	return cutAround(line, at)
}

// cutAround shortens line to wire.MaxMatchLine bytes around the offset at. It cuts between
// characters, and marks each cut.
func cutAround(line []byte, at int) string {
	if len(line) <= wire.MaxMatchLine {
		return string(line)
	}
	start := max(min(at-wire.MaxMatchLine/4, len(line)-wire.MaxMatchLine), 0)
	part := line[start : start+wire.MaxMatchLine]
	before, after := "", ""
	if start > 0 {
		before = "…"
		part = part[textfile.UTF8.PartialStartLen(part, 0):]
	}
	if start+wire.MaxMatchLine < len(line) {
		after = "…"
		part = textfile.UTF8.TrimPartialEnd(part)
	}
	return before + string(part) + after
}
