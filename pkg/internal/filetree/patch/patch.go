// Package patch writes the changes to files in Git's format, and finds renames.
//
// Names and contents may come from a hostile guest. All that the package writes is valid
// UTF-8, and has no character that package escape would spell out.
package patch

import (
	"bufio"
	"fmt"
	"io"

	"github.com/mirage/mirage/pkg/internal/escape"
)

// The modes that Git knows.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeLink       = 0o120000
)

// Side is a file before or after a change.
type Side struct {
	Path string
	// Mode is one of Git's modes, or 0 if there is no file.
	Mode uint32
	Size int64
	// Open returns the content, which for a link is its target. It may be called more
	// than once, and is not called if Size is 0.
	Open func() (io.ReadCloser, error)
}

func (s Side) exists() bool { return s.Mode != 0 }

func (s Side) isLink() bool { return s.Mode == ModeLink }

// File is the change to one file. It is a rename if the sides have different paths.
type File struct {
	Old, New Side
	// SameContent says that only the path or the mode changed, so nothing need be read.
	SameContent bool
	// Similarity is a percentage, for a rename.
	Similarity int
}

// Stat is the size of a change. Lines are not counted in a binary file, nor in one that
// is too large to compare, which counts as binary.
type Stat struct {
	Insertions, Deletions int
	Binary                bool
}

// Write writes one file's part of a patch that git apply takes, also in reverse.
//
// Lines that are unsafe to print travel as a binary patch. So that this hides nothing
// from a reviewer, what WriteForReading shows comes first, as comments that Git skips.
func Write(w io.Writer, file File) error {
	return writeParts(w, file, (*change).writeForGit)
}

// WriteForReading is Write for a person, and not for git apply. It spells out unsafe
// characters, as in \x1b, and gives only the sizes of a binary file.
func WriteForReading(w io.Writer, file File) error {
	return writeParts(w, file, func(c *change, out *bufio.Writer) error {
		c.writeForReading(printer{out: out})
		return nil
	})
}

// Count returns how many lines WriteForReading shows as added and as removed.
func Count(file File) (Stat, error) {
	var stat Stat
	err := forEachPart(file, func(c *change) error {
		stat.Binary = stat.Binary || c.kind == binaryContent || c.kind == largeContent
		for _, hunk := range c.hunks {
			stat.Insertions += hunk.New.Len()
			stat.Deletions += hunk.Old.Len()
		}
		return nil
	})
	return stat, err
}

func writeParts(w io.Writer, file File, write func(*change, *bufio.Writer) error) error {
	// The buffer keeps the first error of w, and Flush returns it.
	out := bufio.NewWriter(w)
	err := forEachPart(file, func(c *change) error { return write(c, out) })
	if err != nil {
		return err
	}
	return out.Flush()
}

// forEachPart visits the change to a file, if there is one. Git has no header for a file
// that becomes a link or the reverse, so that is a deletion and then an addition.
func forEachPart(file File, visit func(*change) error) error {
	for _, side := range []Side{file.Old, file.New} {
		if side.exists() && side.Mode != ModeFile && side.Mode != ModeExecutable && !side.isLink() {
			return fmt.Errorf("a patch cannot hold %s, whose mode is %o", escape.Name(side.Path), side.Mode)
		}
	}
	parts := []File{file}
	if file.Old.exists() && file.New.exists() && file.Old.isLink() != file.New.isLink() {
		parts = []File{{Old: file.Old}, {New: file.New}}
	}
	for _, part := range parts {
		c, err := compare(part)
		if err != nil {
			return err
		}
		if c.kind == sameContent && c.Old.Path == c.New.Path && c.Old.Mode == c.New.Mode {
			continue
		}
		if err := visit(c); err != nil {
			return err
		}
	}
	return nil
}
