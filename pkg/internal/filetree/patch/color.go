package patch

import (
	"bytes"
	"io"
)

// The colours are Git's.
const (
	plain = ""
	bold  = "\x1b[1m"
	red   = "\x1b[31m"
	green = "\x1b[32m"
	cyan  = "\x1b[36m"
	reset = "\x1b[m"
)

// NewColorWriter returns a writer that colours the output of Write or WriteForReading
// for a terminal. Close writes a last line that has no end, and leaves w open.
func NewColorWriter(w io.Writer) io.WriteCloser { return &colorWriter{out: w} }

type colorWriter struct {
	out io.Writer
	// partial is the start of a line whose end has not come yet.
	partial []byte
	colored bytes.Buffer
	// inHeader tells the header "--- a/x" from the removed line "-- a/x".
	inHeader bool
}

func (w *colorWriter) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		w.partial = append(w.partial, piece...)
		if piece[len(piece)-1] == '\n' {
			w.endLine()
		}
	}
	if _, err := w.colored.WriteTo(w.out); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (w *colorWriter) Close() error {
	w.endLine()
	_, err := w.colored.WriteTo(w.out)
	return err
}

func (w *colorWriter) endLine() {
	line := w.partial
	w.partial = w.partial[:0]
	text := bytes.TrimRight(line, "\r\n")
	color, length := w.colorOf(bytes.TrimPrefix(text, []byte(commentMargin)))
	if color == plain {
		w.colored.Write(line)
		return
	}
	if bytes.HasPrefix(text, []byte(commentMargin)) {
		length += len(commentMargin)
	}
	w.colored.WriteString(color)
	w.colored.Write(line[:length])
	w.colored.WriteString(reset)
	w.colored.Write(line[length:])
}

// colorOf returns the colour of the next line, and how many of its bytes have it.
func (w *colorWriter) colorOf(line []byte) (color string, length int) {
	begins := func(prefix string) bool { return bytes.HasPrefix(line, []byte(prefix)) }
	switch {
	case begins("diff --git "):
		w.inHeader = true
		return bold, len(line)
	case begins("GIT binary patch"):
		w.inHeader = false
	case begins("@@ "):
		w.inHeader = false
		_, heading, _ := bytes.Cut(line, []byte(" @@"))
		return cyan, len(line) - len(heading)
	case w.inHeader:
		return bold, len(line)
	case begins("+"):
		return green, len(line)
	case begins("-"):
		return red, len(line)
	}
	return plain, 0
}
