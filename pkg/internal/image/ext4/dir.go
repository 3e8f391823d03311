package ext4

import (
	"cmp"
	"slices"
	"strings"
)

const (
	hashHalfMD4 = 1
	hashTEA     = 2

	// An index block begins with ordinary entries, so that a reader which knows no index
	// skips it. The root has "." and ".." and eight bytes of settings; the others have
	// one empty entry.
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

// direntHeaderSize covers the inode number, the two lengths and the file type.
const direntHeaderSize = 8

func (d dirent) size() int { return roundUp(direntHeaderSize+len(d.name), 4) }

// indexEntry says in which block of a folder the hashes from hash on begin.
type indexEntry struct{ hash, block uint32 }

// storeDirs writes the entries of dir and of every folder below it.
func (w *Writer) storeDirs(dir, parent *inode) error {
	children := make([]dirent, 0, len(dir.children))
	for name, child := range dir.children {
		children = append(children, dirent{name: name, node: child.node})
	}
	slices.SortFunc(children, func(a, b dirent) int { return strings.Compare(a.name, b.name) })
	if err := w.storeDir(dir, parent, children); err != nil {
		return err
	}
	for _, child := range children {
		if !child.node.isDir() {
			continue
		}
		if err := w.storeDirs(child.node, dir); err != nil {
			return err
		}
	}
	return nil
}

// storeDir writes a folder as one plain block if it fits, and with an index otherwise.
func (w *Writer) storeDir(dir, parent *inode, children []dirent) error {
	dots := []dirent{{name: ".", node: dir}, {name: "..", node: parent}}
	block, packed := packDirents(slices.Concat(dots, children))
	if packed == len(dots)+len(children) {
		return w.extend(dir, block)
	}
	return w.storeIndexed(dir, dots, children)
}

// packDirents returns a block with the first n entries, as many as fit.
func packDirents(entries []dirent) (block []byte, n int) {
	block = make([]byte, blockSize)
	var lastAt, end int
	for n < len(entries) && end+entries[n].size() <= blockSize {
		entries[n].put(block[end:])
		lastAt = end
		end += entries[n].size()
		n++
	}
	// The last entry's length covers the rest of the block.
	le.PutUint16(block[lastAt+4:], uint16(blockSize-lastAt))
	return block, n
}

// put fills raw with struct ext4_dir_entry_2.
func (d dirent) put(raw []byte) {
	le.PutUint32(raw, d.node.number)
	le.PutUint16(raw[4:], uint16(d.size()))
	raw[6] = byte(len(d.name))
	raw[7] = d.node.direntType()
	copy(raw[direntHeaderSize:], d.name)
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
		index = append(index, indexEntry{hash: first, block: uint32(len(blocks))})
		blocks = append(blocks, leaf)
		i += n
	}
	var levels byte
	if len(index) > indexRootFanout {
		var above []indexEntry
		for part := range slices.Chunk(index, indexNodeFanout) {
			node, _ := packDirents(nil)
			putIndex(node[indexNodeOffset:], part)
			above = append(above, indexEntry{hash: part[0].hash, block: uint32(len(blocks))})
			blocks = append(blocks, node)
		}
		index = above
		levels = 1
	}
	const settingsSize = 8
	copy(root[indexRootOffset-4:], []byte{hashTEA, settingsSize, levels})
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

// teaHash is the simplest of ext4's name hashes. Each folder states which one it uses,
// so folders that the guest makes later still get the usual half-MD4.
func teaHash(seed [16]byte, name string) uint32 {
	h0, h1 := le.Uint32(seed[0:]), le.Uint32(seed[4:])
	for ; name != ""; name = name[min(16, len(name)):] {
		pad := uint32(len(name)) * 0x01010101
		key := [4]uint32{pad, pad, pad, pad}
		for i := range min(16, len(name)) {
			key[i/4] = key[i/4]<<8 + uint32(name[i])
		}
		x, y := h0, h1
		var sum uint32
		for range 16 {
			sum += 0x9E3779B9
			x += (y<<4 + key[0]) ^ (y + sum) ^ (y>>5 + key[1])
			y += (x<<4 + key[2]) ^ (x + sum) ^ (x>>5 + key[3])
		}
		h0 += x
		h1 += y
	}
	// The lowest bit marks collisions, and the highest value the folder's end.
	return min(h0&^1, 0xFFFFFFFC)
}
