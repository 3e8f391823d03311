package patch

import (
	"bufio"
	"fmt"

	"github.com/mirage/mirage/pkg/internal/filetree/linediff"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// commentMargin begins the lines of a patch that are only for its reader.
const commentMargin = "# "

// printer writes the lines of a patch.
type printer struct {
	out *bufio.Writer
	// margin goes before each line.
	margin string
	// asciiNames quotes every name that is not ASCII, as Git does.
	asciiNames bool
}

// line writes one line. Its arguments must be safe to print.
func (p printer) line(format string, args ...any) {
	p.write(p.margin, fmt.Sprintf(format, args...), "\n")
}

// write leaves an error in the buffer, whose Flush reports it.
func (p printer) write(pieces ...string) {
	for _, piece := range pieces {
		_, _ = p.out.WriteString(piece)
	}
}

func (c *change) writeForGit(out *bufio.Writer) error {
	p := printer{out: out, asciiNames: true}
	if c.kind == sameContent || c.kind == textContent && !c.isDecoded && c.isSafeToPrint() {
		c.writeForReading(p)
		return nil
	}
	if c.kind != binaryContent {
		c.writeForReading(printer{out: out, margin: commentMargin})
	}
	return c.writeBinary(p)
}

func (c *change) writeForReading(p printer) {
	c.writeHeader(p)
	// A line that ends in "differ" makes git apply refuse, and not create an empty file.
	switch c.kind {
	case textContent:
		c.writeText(p)
	case binaryContent:
		p.line("Binary files %s and %s (%s) differ", p.label("a/", c.Old), p.label("b/", c.New), c.sizes())
	case largeContent:
		p.line("Files %s and %s (%s, too large to show: over %s or %d lines) differ",
			p.label("a/", c.Old), p.label("b/", c.New), c.sizes(),
			vm.FormatBytes(linediff.MaxSize), linediff.MaxLines)
	}
}

func (c *change) sizes() string {
	return vm.FormatBytes(c.Old.Size) + " -> " + vm.FormatBytes(c.New.Size)
}
