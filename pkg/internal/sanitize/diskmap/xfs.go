package diskmap

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// The layout is version 5 of "XFS Algorithms & Data Structures". What is neither free nor
// a file's is metadata, and is kept.

// xfsIncompatKnown is ftype, sparse inodes, meta_uuid, bigtime, nrext64, exchange and parent.
const xfsIncompatKnown = 0xef

type xfs struct {
	*scanner
	super []byte

	blockSize, sectorSize, inodeSize, folderBlockSize int64
	groupBlocks                                       int64
	// groupBits is how many bits of a block's number count within its group.
	groupBits byte

	// notMetadata is the free space, the log and the blocks of regular files. What is
	// needed of those is kept piece by piece.
	notMetadata []byterange.Range
}

func scanXFS(s *scanner) {
	fs := xfs{scanner: s, super: s.read(0, SectorSize)}
	if !fs.readSuperblock() {
		return
	}
	size := int64(be.Uint64(fs.super[8:])) * fs.blockSize
	if !s.checkBounds(0, size) {
		return
	}
	logAt := fs.offsetOf(be.Uint64(fs.super[48:]))
	logBlocks := int64(be.Uint32(fs.super[96:]))
	log := byterange.At(logAt, logBlocks*fs.blockSize)
	fs.exclude(log.Start, log.Len())
	keepXFSLog(s, log)
	for group := int64(0); group*fs.groupBlocks*fs.blockSize < size && !s.failed(); group++ {
		fs.scanFreeSpace(group * fs.groupBlocks * fs.blockSize)
		fs.scanInodes(group)
	}
	whole := byterange.Set{{End: size}}
	for _, metadata := range whole.Minus(byterange.Union(fs.notMetadata)) {
		s.keep(metadata.Start, metadata.Len())
	}
}

func (fs *xfs) readSuperblock() bool {
	version := be.Uint16(fs.super[100:]) & 0xf
	realtimeBlocks := be.Uint64(fs.super[16:])
	logStart := be.Uint64(fs.super[48:])
	incompat := be.Uint32(fs.super[216:])
	switch {
	case version != 5:
		fs.fail("its XFS has the old format, without checksums")
	case incompat&^xfsIncompatKnown != 0:
		fs.fail("its XFS has features that Mirage does not know")
	case realtimeBlocks != 0, logStart == 0:
		fs.fail("a part of its XFS is on another device")
	}
	fs.blockSize = int64(be.Uint32(fs.super[4:]))
	fs.groupBlocks = int64(be.Uint32(fs.super[84:]))
	fs.sectorSize = int64(be.Uint16(fs.super[102:]))
	fs.inodeSize = int64(be.Uint16(fs.super[104:]))
	fs.groupBits = fs.super[124]
	fs.folderBlockSize = fs.blockSize << min(fs.super[192], 16)
	valid := isPowerOfTwo(fs.blockSize, 1024, 64<<10) &&
		isPowerOfTwo(fs.sectorSize, 512, fs.blockSize) &&
		isPowerOfTwo(fs.inodeSize, 512, fs.blockSize) &&
		fs.folderBlockSize <= 64<<10 &&
		fs.groupBlocks >= 64 && fs.groupBits < 32
	return fs.check(valid, "XFS superblock")
}

// offsetOf returns where a block lies, whose number has its group in the high bits.
func (fs *xfs) offsetOf(block uint64) int64 {
	group := int64(block >> fs.groupBits)
	inGroup := int64(block & (1<<fs.groupBits - 1))
	return (group*fs.groupBlocks + inGroup) * fs.blockSize
}

// exclude adds a range to notMetadata.
func (fs *xfs) exclude(offset, length int64) {
	if fs.checkBounds(offset, length) && fs.check(len(fs.notMetadata) < MaxRanges, "XFS") {
		fs.notMetadata = append(fs.notMetadata, byterange.At(offset, length))
	}
}

func (fs *xfs) scanFreeSpace(groupAt int64) {
	const headerSectors, freeListAt = 4, 36
	// A group begins with four sectors of headers. The rest of their last block is unused.
	headers := headerSectors * fs.sectorSize
	fs.exclude(groupAt+headers, divideUp(headers, fs.blockSize)*fs.blockSize-headers)

	header := fs.read(groupAt+fs.sectorSize, fs.sectorSize)
	if !fs.check(string(header[:4]) == "XAGF", "XFS free space") {
		return
	}
	tree := xfsTree{groupAt: groupAt, magic: "AB3B", keySize: 8, recordSize: 8}
	root := be.Uint32(header[16:])
	fs.walk(tree, root, maxTreeDepth, func(record []byte) {
		first := int64(be.Uint32(record))
		count := int64(be.Uint32(record[4:]))
		fs.exclude(groupAt+first*fs.blockSize, count*fs.blockSize)
	})

	// A ring holds a few more free blocks, ready for the trees to grow into.
	ring := fs.read(groupAt+3*fs.sectorSize, fs.sectorSize)[freeListAt:]
	slots := uint32(len(ring) / 4)
	first := be.Uint32(header[40:])
	last := be.Uint32(header[44:])
	count := be.Uint32(header[48:])
	valid := count <= slots && first < slots && (first+count-1)%slots == last
	if count == 0 || !fs.check(valid, "XFS free list") {
		return
	}
	for i := range count {
		block := be.Uint32(ring[(first+i)%slots*4:])
		fs.exclude(groupAt+int64(block)*fs.blockSize, fs.blockSize)
	}
}

// xfsTree is one of a group's B+trees.
type xfsTree struct {
	groupAt             int64
	magic               string
	keySize, recordSize int
}

func (fs *xfs) walk(tree xfsTree, block uint32, depthLeft int, visit func(record []byte)) {
	const headerSize, pointerSize = 56, 4
	node := fs.read(tree.groupAt+int64(block)*fs.blockSize, fs.blockSize)
	isLeaf := be.Uint16(node[4:]) == 0
	count := int(be.Uint16(node[6:]))
	body := node[headerSize:]
	room := len(body) / (tree.keySize + pointerSize)
	if isLeaf {
		room = len(body) / tree.recordSize
	}
	if !fs.check(string(node[:4]) == tree.magic && count <= room && depthLeft > 0, "XFS tree") {
		return
	}
	for i := range count {
		if isLeaf {
			visit(body[i*tree.recordSize:])
			continue
		}
		// The pointers follow the room for all keys, however few there are.
		child := be.Uint32(body[room*tree.keySize+i*pointerSize:])
		fs.walk(tree, child, depthLeft-1, visit)
	}
}

func (fs *xfs) scanInodes(group int64) {
	const chunkInodes, inodesPerHoleBit = 64, 4
	groupAt := group * fs.groupBlocks * fs.blockSize
	header := fs.read(groupAt+2*fs.sectorSize, fs.sectorSize)
	if !fs.check(string(header[:4]) == "XAGI", "XFS inode index") {
		return
	}
	// These are the heads of 64 lists of files that were deleted while open. All ones is empty.
	unlinked := header[40:][:64*4]
	if slices.ContainsFunc(unlinked, func(b byte) bool { return b != 0xff }) {
		fs.fail("its XFS still holds deleted files")
	}
	firstInGroup := (group << fs.groupBits) * (fs.blockSize / fs.inodeSize)
	tree := xfsTree{groupAt: groupAt, magic: "IAB3", keySize: 4, recordSize: 16}
	root := be.Uint32(header[20:])
	fs.walk(tree, root, maxTreeDepth, func(record []byte) {
		first := int64(be.Uint32(record))
		holes := be.Uint16(record[4:])
		chunkAt := groupAt + first*fs.inodeSize
		chunk := fs.read(chunkAt, min(chunkInodes*fs.inodeSize, max(fs.size-chunkAt, 0)))
		for i := range int64(len(chunk)) / fs.inodeSize {
			isHole := (holes>>(i/inodesPerHoleBit))&1 != 0
			if !isHole && !fs.failed() {
				raw := chunk[i*fs.inodeSize:][:fs.inodeSize]
				fs.scanInode(uint64(firstInGroup+first+i), chunkAt+i*fs.inodeSize, raw)
			}
		}
	})
}
