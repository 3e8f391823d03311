// Package gitobject has the names and the formats of Git's objects, for repositories
// of SHA-1 and of SHA-256 alike.
package gitobject

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
)

// Format is a repository's hash function. Its value is the size of an id in bytes.
type Format uint8

// The formats.
const (
	SHA1   Format = sha1.Size
	SHA256 Format = sha256.Size
)

// Size is the number of bytes in an id.
func (f Format) Size() int { return int(f) }

// NewHash returns the plain hash function, as checksums use it.
func (f Format) NewHash() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// NewObjectHash returns a hash that gives an object's id once it has had the content.
func (f Format) NewObjectHash(kind Type, size int64) hash.Hash {
	sum := f.NewHash()
	fmt.Fprintf(sum, "%s %d\x00", kind, size)
	return sum
}

// IDOf returns the id of an object.
func (f Format) IDOf(kind Type, content []byte) ID {
	sum := f.NewObjectHash(kind, int64(len(content)))
	sum.Write(content)
	return NewID(sum.Sum(nil))
}

// ID names an object. The zero ID names none.
type ID struct {
	sum  [sha256.Size]byte
	size Format
}

// NewID makes an id of its bytes.
func NewID(sum []byte) ID {
	var id ID
	id.size = Format(copy(id.sum[:], sum))
	return id
}

// ParseID reads a whole id of either format, in hexadecimal.
func ParseID(text string) (ID, bool) {
	if len(text) != 2*SHA1.Size() && len(text) != 2*SHA256.Size() {
		return ID{}, false
	}
	sum, err := hex.DecodeString(text)
	if err != nil {
		return ID{}, false
	}
	return NewID(sum), true
}

// Bytes returns the id as trees and packs spell it.
func (id ID) Bytes() []byte { return id.sum[:id.size] }

// Format returns the hash function that made the id.
func (id ID) Format() Format { return id.size }

// IsZero reports whether the id names no object.
func (id ID) IsZero() bool { return id.sum == ID{}.sum }

// Compare orders ids by their bytes.
func (id ID) Compare(other ID) int { return bytes.Compare(id.sum[:], other.sum[:]) }

// String is empty for the zero ID.
func (id ID) String() string { return hex.EncodeToString(id.Bytes()) }

// MarshalText writes an id in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, ok := ParseID(string(text))
	if !ok && len(text) > 0 {
		return fmt.Errorf("%.80q is not the id of a Git object", text)
	}
	*id = parsed
	return nil
}

// Type is the kind of an object, numbered as in a pack.
type Type uint8

// The types.
const (
	TypeCommit Type = 1 + iota
	TypeTree
	TypeBlob
	TypeTag
)

var typeNames = [...]string{TypeCommit: "commit", TypeTree: "tree", TypeBlob: "blob", TypeTag: "tag"}

func (t Type) String() string {
	if t < TypeCommit || t > TypeTag {
		return "unknown object"
	}
	return typeNames[t]
}

// ParseType reads the name of a type.
func ParseType(name string) (Type, bool) {
	for kind := TypeCommit; kind <= TypeTag; kind++ {
		if typeNames[kind] == name {
			return kind, true
		}
	}
	return 0, false
}
