package diskmap

import (
	"cmp"
	"slices"
	"sort"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// The layout is that of the kernel's include/uapi/linux/btrfs_tree.h. Trees and files have
// logical addresses, which chunks map to the volume.

const (
	btrfsSuperblockAt, btrfsSuperblockSize = 64 << 10, 4096
	btrfsKeySize                           = 17
	// btrfsIncompatKnown lacks zoned devices, extent tree v2 and the RAID stripe tree.
	btrfsIncompatKnown = 0x10fff
)

// The types of the items that matter here.
const (
	btrfsInodeItem  = 1
	btrfsExtentData = 108
	btrfsRootItem   = 132
	btrfsChunkItem  = 228
)

type btrfsKey struct {
	object uint64
	kind   byte
	offset uint64
}

func readBtrfsKey(raw []byte) btrfsKey {
	return btrfsKey{object: le.Uint64(raw), kind: raw[8], offset: le.Uint64(raw[9:])}
}

type btrfsChunk struct {
	logical byterange.Range
	// copies are the offsets in the volume at which it begins.
	copies []int64
}

// btrfsTrees reads the trees of a btrfs on one device.
type btrfsTrees struct {
	*scanner
	super    []byte
	nodeSize int64
	chunks   []btrfsChunk
	// nodes has the addresses of those that are kept already. Snapshots share them.
	nodes map[int64]bool
}

// open reads the superblock and the chunks.
func (fs *btrfsTrees) open() bool {
	fs.super = fs.read(btrfsSuperblockAt, btrfsSuperblockSize)
	fs.nodeSize = int64(le.Uint32(fs.super[0x94:]))
	fs.nodes = map[int64]bool{}
	logRoot := le.Uint64(fs.super[0x60:])
	devices := le.Uint64(fs.super[0x88:])
	incompat := le.Uint64(fs.super[0xbc:])
	switch {
	case devices != 1:
		fs.fail("its btrfs spans several devices")
	case incompat&^btrfsIncompatKnown != 0:
		fs.fail("its btrfs has features that Mirage does not know")
	case logRoot != 0:
		fs.fail("its btrfs log has not been replayed")
	}
	arraySize := le.Uint32(fs.super[0xa0:])
	if !fs.check(isPowerOfTwo(fs.nodeSize, 4096, 64<<10) && arraySize <= 2048, "btrfs superblock") {
		return false
	}
	deviceSize := int64(le.Uint64(fs.super[0xd1:]))
	// A large enough device has two more copies of the superblock.
	for _, at := range []int64{btrfsSuperblockAt, 64 << 20, 256 << 30} {
		if at+btrfsSuperblockSize < deviceSize {
			fs.keep(at, btrfsSuperblockSize)
		}
	}
	// The superblock has the chunks in which the tree of all chunks lies.
	array := fs.super[0x32b:][:arraySize]
	for len(array) > btrfsKeySize && !fs.failed() {
		array = fs.addChunk(readBtrfsKey(array), array[btrfsKeySize:])
	}
	chunkTreeAt := int64(le.Uint64(fs.super[0x58:]))
	fs.walk(chunkTreeAt, maxTreeDepth, func(key btrfsKey, item []byte) {
		if key.kind == btrfsChunkItem {
			fs.addChunk(key, item)
		}
	})
	return !fs.failed()
}

// addChunk reads struct btrfs_chunk from the start of item, and returns what follows it.
func (fs *btrfsTrees) addChunk(key btrfsKey, item []byte) (rest []byte) {
	// The flags are those for data, system, metadata and DUP. The others stripe.
	const headerSize, stripeSize, knownFlags = 48, 32, 0x27
	if !fs.check(len(item) >= headerSize, "btrfs chunk") {
		return nil
	}
	stripes := int(le.Uint16(item[44:]))
	if flags := le.Uint64(item[24:]); flags&^knownFlags != 0 {
		fs.fail("its btrfs uses a RAID profile")
	}
	size := headerSize + stripes*stripeSize
	if !fs.check(stripes >= 1 && stripes <= 2 && len(item) >= size, "btrfs chunk") {
		return nil
	}
	chunk := btrfsChunk{logical: byterange.At(int64(key.offset), int64(le.Uint64(item)))}
	for i := range stripes {
		stripe := item[headerSize+i*stripeSize:]
		chunk.copies = append(chunk.copies, int64(le.Uint64(stripe[8:])))
	}
	at, known := slices.BinarySearchFunc(fs.chunks, chunk, func(a, b btrfsChunk) int {
		return cmp.Compare(a.logical.Start, b.logical.Start)
	})
	if !known {
		fs.chunks = slices.Insert(fs.chunks, at, chunk)
	}
	return item[size:]
}

// locate returns where each copy of a logical range begins. There is always at least one.
func (fs *btrfsTrees) locate(r byterange.Range) (offsets []int64) {
	startsLater := func(i int) bool { return fs.chunks[i].logical.Start > r.Start }
	i := sort.Search(len(fs.chunks), startsLater) - 1
	if !fs.check(i >= 0 && r.End <= fs.chunks[i].logical.End, "btrfs chunk tree") {
		return []int64{0}
	}
	for _, start := range fs.chunks[i].copies {
		offsets = append(offsets, start+r.Start-fs.chunks[i].logical.Start)
	}
	return offsets
}

func (fs *btrfsTrees) keepLogical(r byterange.Range) {
	for _, offset := range fs.locate(r) {
		fs.keep(offset, r.Len())
	}
}

// walk keeps the nodes of a tree, and visits its items in order.
func (fs *btrfsTrees) walk(address int64, depthLeft int, visit func(btrfsKey, []byte)) {
	const headerSize, itemSize, pointerSize = 101, btrfsKeySize + 8, btrfsKeySize + 16
	place := byterange.At(address, fs.nodeSize)
	node := fs.read(fs.locate(place)[0], fs.nodeSize)
	if !fs.nodes[address] {
		fs.nodes[address] = true
		fs.keepLogical(place)
	}
	ownAddress := int64(le.Uint64(node[0x30:]))
	count := int(le.Uint32(node[0x60:]))
	isLeaf := node[0x64] == 0
	body := node[headerSize:]
	entrySize := pointerSize
	if isLeaf {
		entrySize = itemSize
	}
	valid := ownAddress == address && count*entrySize <= len(body) && depthLeft > 0
	if !fs.check(valid, "btrfs tree") {
		return
	}
	for i := 0; i < count && !fs.failed(); i++ {
		entry := body[i*entrySize:]
		if !isLeaf {
			fs.walk(int64(le.Uint64(entry[btrfsKeySize:])), depthLeft-1, visit)
			continue
		}
		at := int(le.Uint32(entry[btrfsKeySize:]))
		size := int(le.Uint32(entry[btrfsKeySize+4:]))
		if fs.check(at+size <= len(body), "btrfs tree") {
			visit(readBtrfsKey(entry), body[at:at+size])
		}
	}
}
