package ext4

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	xattrMagic       = 0xEA020000
	xattrBlockHeader = 32
	xattrEntrySize   = 16

	indexAccessACL  = 2
	indexDefaultACL = 3
)

// xattrPrefixes are the name spaces that Linux keeps, by their number on disk.
var xattrPrefixes = [...]string{
	1:               "user.",
	indexAccessACL:  "system.posix_acl_access",
	indexDefaultACL: "system.posix_acl_default",
	4:               "trusted.",
	6:               "security.",
}

type xattr struct {
	index       byte
	name, value string
}

// storeXattrs keeps a node's extended attributes in the inode if they fit, and
// in a block of their own otherwise.
func (w *Writer) storeXattrs(node *inode, records map[string]string) error {
	attrs, err := xattrsOf(records)
	if err != nil || len(attrs) == 0 {
		return err
	}
	inline := make([]byte, inodeSize-inodeFields)
	le.PutUint32(inline, xattrMagic)
	if packXattrs(inline[4:], 0, attrs) {
		node.xattrs = string(inline)
		return nil
	}
	block := make([]byte, blockSize)
	le.PutUint32(block[0:], xattrMagic)
	le.PutUint32(block[4:], 1) // references
	le.PutUint32(block[8:], 1) // blocks
	if !packXattrs(block, xattrBlockHeader, attrs) {
		return errdefs.New(api.CodeLimitExceeded,
			"the extended attributes of one file may take at most %d bytes", blockSize)
	}
	node.xattrBlock, err = w.blocks.store(block)
	return err
}

// xattrsOf returns the attributes among PAX records in the kernel's order. It
// drops those of other systems, such as com.apple.provenance.
func xattrsOf(records map[string]string) ([]xattr, error) {
	var attrs []xattr
	for key, value := range records {
		fullName, isXattr := strings.CutPrefix(key, "SCHILY.xattr.")
		index := slices.IndexFunc(xattrPrefixes[:], func(prefix string) bool {
			return prefix != "" && strings.HasPrefix(fullName, prefix)
		})
		if !isXattr || index < 0 {
			continue
		}
		attr, ok := newXattr(byte(index), fullName, value)
		if !ok {
			return nil, errdefs.New(api.CodeInvalidArgument,
				"the extended attribute %.80q is malformed", fullName)
		}
		attrs = append(attrs, attr)
	}
	slices.SortFunc(attrs, func(a, b xattr) int {
		return cmp.Or(
			cmp.Compare(a.index, b.index),
			cmp.Compare(len(a.name), len(b.name)),
			strings.Compare(a.name, b.name),
		)
	})
	return attrs, nil
}

// newXattr converts an attribute to its form on disk, and reports whether it is valid.
func newXattr(index byte, fullName, value string) (attr xattr, ok bool) {
	name := fullName[len(xattrPrefixes[index]):]
	if len(fullName) > maxName || strings.ContainsRune(name, 0) {
		return xattr{}, false
	}
	if index != indexAccessACL && index != indexDefaultACL {
		return xattr{index: index, name: name, value: value}, name != ""
	}
	// The prefix of an access control list is its whole name.
	acl, ok := encodeACL([]byte(value))
	return xattr{index: index, value: acl}, ok && name == ""
}

// encodeACL converts an access control list from the form of getxattr to ext4's,
// in which only the entries of named users and groups have an id.
func encodeACL(acl []byte) (string, bool) {
	const namedUser, namedGroup = 0x02, 0x08
	// Both forms begin with a version. Each entry has a tag, permissions and an id.
	const xattrVersion, diskVersion = 2, 1
	if len(acl)%8 != 4 || le.Uint32(acl) != xattrVersion {
		return "", false
	}
	disk := le.AppendUint32(nil, diskVersion)
	for entry := range slices.Chunk(acl[4:], 8) {
		if tag := le.Uint16(entry); tag != namedUser && tag != namedGroup {
			entry = entry[:4]
		}
		disk = append(disk, entry...)
	}
	return string(disk), true
}

// packXattrs lays entries out from start upwards and their values from the end
// of space downwards, and reports whether they fit.
func packXattrs(space []byte, start int, attrs []xattr) bool {
	end := len(space)
	for _, attr := range attrs {
		entrySize := xattrEntrySize + roundUp(len(attr.name), 4)
		valueSize := roundUp(len(attr.value), 4)
		end -= valueSize
		if start+entrySize+4 > end { // four zeros end the entries
			return false
		}
		copy(space[end:], attr.value)
		entry := space[start:]
		entry[0] = byte(len(attr.name))
		entry[1] = attr.index
		if valueSize > 0 {
			le.PutUint16(entry[2:], uint16(end))
		}
		le.PutUint32(entry[8:], uint32(len(attr.value)))
		le.PutUint32(entry[12:], xattrHash(attr.name, space[end:][:valueSize]))
		copy(entry[xattrEntrySize:], attr.name)
		start += entrySize
	}
	return true
}

func xattrHash(name string, paddedValue []byte) (hash uint32) {
	for _, c := range []byte(name) {
		hash = hash<<5 ^ hash>>27 ^ uint32(c)
	}
	for word := range slices.Chunk(paddedValue, 4) {
		hash = hash<<16 ^ hash>>16 ^ le.Uint32(word)
	}
	return hash
}
