package kernel

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
)

// trie builds one of kmod's binary indexes, as libkmod/libkmod-index.c reads them.
type trie struct{ entries []trieEntry }

type trieEntry struct {
	key, value string
	priority   int
}

const (
	trieMagic   = 0xB007F457
	trieVersion = 0x00020001

	// The high bits of a node's offset say which parts it has.
	hasPrefix   = 0x80000000
	hasValues   = 0x40000000
	hasChildren = 0x20000000
)

// add drops a key that the format, which is for ASCII, cannot hold.
func (t *trie) add(key, value string, priority int) {
	if !strings.ContainsFunc(key, func(r rune) bool { return r == 0 || r > 127 }) {
		t.entries = append(t.entries, trieEntry{key: key, value: value, priority: priority})
	}
}

func (t *trie) encode() []byte {
	slices.SortFunc(t.entries, func(a, b trieEntry) int {
		return cmp.Or(
			cmp.Compare(a.key, b.key),
			cmp.Compare(a.priority, b.priority),
			cmp.Compare(a.value, b.value),
		)
	})
	file := make([]byte, 12) // The header, which is filled in once the root's offset is known.
	file, root := appendNode(file, slices.Compact(t.entries), 0)
	binary.BigEndian.PutUint32(file[0:], trieMagic)
	binary.BigEndian.PutUint32(file[4:], trieVersion)
	binary.BigEndian.PutUint32(file[8:], root)
	return file
}

// appendNode writes the node for sorted entries whose keys agree up to depth,
// after its children, and returns its offset with its flags.
func appendNode(file []byte, entries []trieEntry, depth int) ([]byte, uint32) {
	if len(entries) == 0 {
		return file, uint32(len(file))
	}
	// The entries are sorted, so all share the prefix that the first and the last share.
	first, last := entries[0].key, entries[len(entries)-1].key
	end := depth
	for end < len(first) && first[end] == last[end] {
		end++
	}
	values := leading(entries, func(e trieEntry) bool { return len(e.key) == end })

	// The table of children has the first and the last letter, and then an offset for each
	// letter in that range.
	var children []byte
	for rest := entries[len(values):]; len(rest) > 0; {
		letter := rest[0].key[end]
		if children == nil {
			children = []byte{letter, last[end]}
			children = append(children, make([]byte, 4*(int(last[end]-letter)+1))...)
		}
		group := leading(rest, func(e trieEntry) bool { return e.key[end] == letter })
		var child uint32
		file, child = appendNode(file, group, end+1)
		binary.BigEndian.PutUint32(children[2+4*int(letter-children[0]):], child)
		rest = rest[len(group):]
	}

	offset := uint32(len(file))
	if end > depth {
		offset |= hasPrefix
		file = append(append(file, first[depth:end]...), 0)
	}
	if children != nil {
		offset |= hasChildren
		file = append(file, children...)
	}
	if len(values) > 0 {
		offset |= hasValues
		file = binary.BigEndian.AppendUint32(file, uint32(len(values)))
		for _, entry := range values {
			file = binary.BigEndian.AppendUint32(file, uint32(entry.priority))
			file = append(append(file, entry.value...), 0)
		}
	}
	return file, offset
}

// leading returns the entries before the first that does not match.
func leading(entries []trieEntry, matches func(trieEntry) bool) []trieEntry {
	count := 0
	for count < len(entries) && matches(entries[count]) {
		count++
	}
	return entries[:count]
}
