package patch

import (
	"bytes"
	"fmt"
	"io"
	"unicode"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/filetree/linediff"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// contentKind says how the contents of a change can be shown.
type contentKind int

const (
	sameContent contentKind = iota
	textContent
	binaryContent
	largeContent
)

// change is a File whose contents have been compared. Both sides have a path.
type change struct {
	File
	kind contentKind
	// The other fields are set only for text. isDecoded says that the files are UTF-16.
	isDecoded          bool
	oldLines, newLines linediff.Lines
	hunks              []linediff.Hunk
}

func compare(file File) (*change, error) {
	c := &change{File: file}
	if !c.Old.exists() {
		c.Old = Side{Path: c.New.Path}
	}
	if !c.New.exists() {
		c.New = Side{Path: c.Old.Path}
	}
	inBoth := c.Old.exists() && c.New.exists()
	if inBoth && c.SameContent {
		return c, nil
	}
	if max(c.Old.Size, c.New.Size) > linediff.MaxSize {
		c.kind = largeContent
		return c, nil
	}

	before, err := c.Old.read()
	if err != nil {
		return nil, err
	}
	after, err := c.New.read()
	if err != nil {
		return nil, err
	}
	if c.Old.exists() == c.New.exists() && bytes.Equal(before, after) {
		return c, nil
	}
	if texts, _, ok := textfile.DecodeUTF16(before, after); ok {
		before = texts[0]
		after = texts[1]
		c.isDecoded = true
	}
	switch {
	case isBinaryChange(before, after):
		c.kind = binaryContent
	case !linediff.Fits(before) || !linediff.Fits(after):
		c.kind = largeContent
	default:
		c.kind = textContent
		c.oldLines = linediff.Split(before)
		c.newLines = linediff.Split(after)
		c.hunks = linediff.CompareForReading(c.oldLines, c.newLines)
	}
	return c, nil
}

// isBinaryChange reports whether neither side has text to show. One side that is text is
// enough, so no bytes that a guest adds to a source file can hide its edits.
func isBinaryChange(before, after []byte) bool {
	if len(before) == 0 || len(after) == 0 {
		return isBinary(before) || isBinary(after)
	}
	return isBinary(before) && isBinary(after)
}

// isBinary asks for more than the one NUL that satisfies Git, since a script with a NUL
// in a comment still runs. Over a twentieth of the bytes must be foreign to text.
func isBinary(content []byte) bool {
	head := linediff.Head(content)
	if bytes.IndexByte(head, 0) < 0 {
		return false
	}
	foreign := 0
	for _, r := range string(head) {
		if r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) {
			foreign++
		}
	}
	return foreign*20 > len(head)
}

// read returns the whole content. The caller has checked its size.
func (s Side) read() ([]byte, error) {
	content := bytes.NewBuffer(make([]byte, 0, max(s.Size, 0)+bytes.MinRead))
	if err := s.copyTo(content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// copyTo streams the content, and fails unless it has the size that the side states.
func (s Side) copyTo(w io.Writer) error {
	if s.Size == 0 {
		return nil
	}
	content, err := s.Open()
	if err != nil {
		return fmt.Errorf("compare %s: %w", escape.Name(s.Path), err)
	}
	defer content.Close()
	copied, err := io.Copy(w, io.LimitReader(content, s.Size+1))
	if err != nil {
		return fmt.Errorf("compare %s: %w", escape.Name(s.Path), err)
	}
	if copied != s.Size {
		return fmt.Errorf("%s changed while it was read: try again", escape.Name(s.Path))
	}
	return nil
}
