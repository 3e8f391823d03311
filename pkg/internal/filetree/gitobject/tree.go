package gitobject

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
)

// Mode is the kind of an entry of a tree or of the index.
type Mode uint32

// The modes that Git writes.
const (
	ModeTree       Mode = 0o040000
	ModeFile       Mode = 0o100644
	ModeExecutable Mode = 0o100755
	ModeLink       Mode = 0o120000
	// ModeSubmodule goes with the id of a commit in another repository.
	ModeSubmodule Mode = 0o160000
)

// canonical returns what Git takes a mode for. Early versions wrote others, such as 100664.
func (m Mode) canonical() Mode {
	const kindBits, regular, ownerMayRun = 0o170000, 0o100000, 0o100
	switch kind := m & kindBits; {
	case kind == regular && m&ownerMayRun != 0:
		return ModeExecutable
	case kind == regular:
		return ModeFile
	case kind == ModeTree || kind == ModeLink:
		return kind
	default:
		return ModeSubmodule
	}
}

// TreeEntry is one name in a folder.
type TreeEntry struct {
	Name string
	ID   ID
	Mode Mode
}

var errBadTree = errors.New("a tree is malformed")

// ParseTree returns the entries in their order, with canonical modes.
func ParseTree(format Format, content []byte) ([]TreeEntry, error) {
	const usualNameAndMode = 16
	entries := make([]TreeEntry, 0, len(content)/(format.Size()+usualNameAndMode))
	text := string(content)
	for start := 0; start < len(text); {
		length := bytes.IndexByte(content[start:], 0)
		idStart := start + length + 1
		if length < 0 || idStart+format.Size() > len(text) {
			return nil, errBadTree
		}
		digits, name, _ := strings.Cut(text[start:start+length], " ")
		mode, err := strconv.ParseUint(digits, 8, 32)
		if err != nil || name == "" {
			return nil, errBadTree
		}
		start = idStart + format.Size()
		id := NewID(content[idStart:start])
		entries = append(entries, TreeEntry{Name: name, ID: id, Mode: Mode(mode).canonical()})
	}
	return entries, nil
}

// EncodeTree returns the tree that has these entries, in this order.
func EncodeTree(entries []TreeEntry) []byte {
	var content []byte
	for _, entry := range entries {
		content = strconv.AppendUint(content, uint64(entry.Mode), 8)
		content = append(content, ' ')
		content = append(content, entry.Name...)
		content = append(content, 0)
		content = append(content, entry.ID.Bytes()...)
	}
	return content
}
