package ext4

import (
	"cmp"
	"slices"
	"strings"
)

const (
	hashHalfMD4 = 1
	hashTEA     = 2

	// An index block hides behind entries that linear readers skip: "." and ".."
	// and eight bytes of settings in the root, one empty entry in the others.
	indexRootOffset = 32
	indexNodeOffset = 8
	indexEntrySize  = 8
	indexRootFanout = (blockSize - indexRootOffset) / indexEntrySize
	indexNodeFanout = (blockSize - indexNodeOffset) / indexEntrySize
)

type dirent struct {
	name string
	node *inode
	hash uint32
}

func (d dirent) size() int { return (8 + len(d.name) + 3) &^ 3 }

// indexEntry says in which block of a folder the hashes from hash on begin.
type indexEntry struct{ hash, block uint32 }

// storeDirs writes the entries of dir and of every folder below it.
func (w *Writer) storeDirs(dir, parent *inode) error {
	entries := append(make([]dirent, 0, 2+len(dir.children)), dirent{name: ".", node: dir}, dirent{name: "..", node: parent})
	for name, child := range dir.children {
		entries = append(entries, dirent{name: name, node: child.node})
	}
	slices.SortFunc(entries[2:], func(a, b dirent) int { return strings.Compare(a.name, b.name) })

	var err error
	if block, n := packDirents(entries); n == len(entries) {
		err = w.extend(dir, block)
	} else {
		err = w.storeIndexed(dir, entries[:2], entries[2:])
	}
	if err != nil {
		return err
	}
	for _, entry := range entries[2:] {
		if entry.node.isDir() {
			if err := w.storeDirs(entry.node, dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// packDirents returns a block with the first n entries, as many as fit.
func packDirents(entries []dirent) (block []byte, n int) {
	block = make([]byte, blockSize)
	last, end := 0, 0
	for ; n < len(entries) && end+entries[n].size() <= blockSize; n++ {
		entry := entries[n]
		le.PutUint32(block[end:], entry.node.number)
		le.PutUint16(block[end+4:], uint16(entry.size()))
		block[end+6], block[end+7] = byte(len(entry.name)), entry.node.direntType()
		copy(block[end+8:], entry.name)
		last, end = end, end+entry.size()
	}
	le.PutUint16(block[last+4:], uint16(blockSize-last))
	return block, n
}

// storeIndexed writes a folder as a hash tree, so that looking up a name reads
// three blocks at most. Two levels of index hold more than MaxEntries names.
func (w *Writer) storeIndexed(dir *inode, dots, entries []dirent) error {
	for i := range entries {
		entries[i].hash = teaHash(w.hashSeed, entries[i].name)
	}
	slices.SortStableFunc(entries, func(a, b dirent) int { return cmp.Compare(a.hash, b.hash) })

	root, _ := packDirents(dots)
	blocks := [][]byte{root}
	var index []indexEntry
	for i := 0; i < len(entries); {
		first := entries[i].hash
		if i > 0 && entries[i-1].hash == first {
			first |= 1 // the names with this hash began in the block before
		}
		leaf, n := packDirents(entries[i:])
		index, blocks = append(index, indexEntry{first, uint32(len(blocks))}), append(blocks, leaf)
		i += n
	}
	var levels byte
	if len(index) > indexRootFanout {
		var above []indexEntry
		for part := range slices.Chunk(index, indexNodeFanout) {
			node, _ := packDirents(nil)
			putIndex(node[indexNodeOffset:], part)
			above, blocks = append(above, indexEntry{part[0].hash, uint32(len(blocks))}), append(blocks, node)
		}
		index, levels = above, 1
	}
	copy(root[indexRootOffset-4:], []byte{hashTEA, 8, levels})
	putIndex(root[indexRootOffset:], index)

	dir.indexed = true
	for _, block := range blocks {
		if err := w.extend(dir, block); err != nil {
			return err
		}
	}
	return nil
}

func putIndex(raw []byte, index []indexEntry) {
	for i, entry := range index {
		le.PutUint32(raw[i*indexEntrySize:], entry.hash)
		le.PutUint32(raw[i*indexEntrySize+4:], entry.block)
	}
	// The first hash is implied, and its place holds the limit and the count.
	le.PutUint16(raw[0:], uint16(len(raw)/indexEntrySize))
	le.PutUint16(raw[2:], uint16(len(index)))
}

// teaHash is the shortest to write of ext4's name hashes. Each folder names its
// own, so those that the guest makes use the usual one.
func teaHash(seed [16]byte, name string) uint32 {
	h0, h1 := le.Uint32(seed[0:]), le.Uint32(seed[4:])
	for ; name != ""; name = name[min(16, len(name)):] {
		pad := uint32(len(name)) * 0x01010101
		key := [4]uint32{pad, pad, pad, pad}
		for i := range min(16, len(name)) {
			key[i/4] = key[i/4]<<8 + uint32(name[i])
		}
		x, y, sum := h0, h1, uint32(0)
		for range 16 {
			sum += 0x9E3779B9
			x += (y<<4 + key[0]) ^ (y + sum) ^ (y>>5 + key[1])
			y += (x<<4 + key[2]) ^ (x + sum) ^ (x>>5 + key[3])
		}
		h0, h1 = h0+x, h1+y
	}
	// The lowest bit marks collisions, and the highest value the folder's end.
	return min(h0&^1, 0xFFFFFFFC)
}
