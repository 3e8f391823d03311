package patch

import (
	"crypto/sha1"
	"fmt"
	"hash"
	"strings"
	"unicode"
	"unicode/utf8"
)

// writeHeader writes what happened to the file's name and mode.
func (c *change) writeHeader(p printer) {
	p.line("diff --git %s %s", p.quote("a/"+c.Old.Path), p.quote("b/"+c.New.Path))
	// Unless it is told that a link moves, git apply refuses a folder in the link's place.
	linkMoves := c.Old.isLink() && c.Old.Path != c.New.Path
	switch {
	case !c.Old.exists():
		p.line("new file mode %o", c.New.Mode)
	case !c.New.exists():
		p.line("deleted file mode %o", c.Old.Mode)
	case c.Old.Mode != c.New.Mode || linkMoves:
		p.line("old mode %o", c.Old.Mode)
		p.line("new mode %o", c.New.Mode)
	}
	if c.Old.Path == c.New.Path {
		return
	}
	similarity := c.Similarity
	if c.kind == sameContent {
		similarity = 100
	}
	p.line("similarity index %d%%", similarity)
	p.line("rename from %s", p.quote(c.Old.Path))
	p.line("rename to %s", p.quote(c.New.Path))
}

// writeIndex writes the ids that Git gives the two contents, cut to some digits.
func (c *change) writeIndex(p printer, oldHash, newHash hash.Hash, digits int) {
	ids := c.Old.blobID(oldHash)[:digits] + ".." + c.New.blobID(newHash)[:digits]
	if c.Old.Mode == c.New.Mode {
		p.line("index %s %o", ids, c.Old.Mode)
		return
	}
	p.line("index %s", ids)
}

// The lengths of a blob's id in hexadecimal digits.
const (
	shortID = 7
	fullID  = 2 * sha1.Size
)

// newBlobHash returns Git's hash of a blob, ready for the side's content.
func (s Side) newBlobHash() hash.Hash {
	blob := sha1.New()
	fmt.Fprintf(blob, "blob %d\x00", s.Size)
	return blob
}

func (s Side) blobID(blob hash.Hash) string {
	if !s.exists() {
		return strings.Repeat("0", fullID)
	}
	return fmt.Sprintf("%x", blob.Sum(nil))
}

// label names one side of a change.
func (p printer) label(prefix string, side Side) string {
	if !side.exists() {
		return "/dev/null"
	}
	return p.quote(prefix + side.Path)
}

// quote returns a name as it is, or in double quotes with the escapes of C. Either way it
// stays on its line, so that no name can forge a header.
func (p printer) quote(name string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var escaped strings.Builder
	for rest := name; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		shows := r != utf8.RuneError && unicode.IsGraphic(r)
		if i := strings.IndexRune(special, r); i >= 0 {
			escaped.WriteString(`\` + letters[i:i+1])
		} else if shows && (r < utf8.RuneSelf || !p.asciiNames) {
			escaped.WriteRune(r)
		} else {
			for _, b := range []byte(rest[:size]) {
				fmt.Fprintf(&escaped, `\%03o`, b)
			}
		}
		rest = rest[size:]
	}
	// Without quotes, git apply cannot read a header in which a folder ends with a space.
	if escaped.String() == name && !strings.Contains(name, " /") {
		return name
	}
	return `"` + escaped.String() + `"`
}
