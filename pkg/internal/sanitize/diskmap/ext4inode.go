package diskmap

import (
	"slices"
)

const (
	ext4ResizeInode = 7
	ext4FirstInode  = 11
	// ext4MapSize is the size of i_block, which holds the root of a file's map.
	ext4MapSize = 60
)

// The flags of an inode.
const (
	ext4Encrypted  = 0x800
	ext4Indexed    = 0x1000
	ext4HasExtents = 0x80000
	ext4Verity     = 0x100000
	ext4InlineData = 0x10000000
)

type ext4Inode struct {
	raw    []byte
	number int64
}

func (i ext4Inode) kind() uint16         { return le.Uint16(i.raw) & modeType }
func (i ext4Inode) has(flag uint32) bool { return le.Uint32(i.raw[0x20:])&flag != 0 }

func (i ext4Inode) size() int64 {
	return int64(le.Uint32(i.raw[0x04:])) | int64(le.Uint32(i.raw[0x6c:]))<<32
}

// isDeleted finds the files that were deleted while open. Only a journal frees them.
func (i ext4Inode) isDeleted() bool {
	links := le.Uint16(i.raw[0x1a:])
	return links == 0 && i.number >= ext4FirstInode
}

func (i ext4Inode) hasBlocks() bool {
	isLongLink := i.kind() == modeSymlink && i.size() >= ext4MapSize
	return !i.has(ext4InlineData) && (i.kind() == modeRegular || i.kind() == modeDir || isLongLink)
}

func (fs *ext4) scanInode(inode ext4Inode) {
	xattrBlock := int64(le.Uint32(inode.raw[0x68:]))
	if fs.incompat&ext4Incompat64Bit != 0 {
		xattrBlock |= int64(le.Uint16(inode.raw[0x76:])) << 32
	}
	if xattrBlock != 0 {
		fs.keepBlocks(xattrBlock, 1)
	}
	if !inode.hasBlocks() || fs.failed() {
		return
	}
	root := inode.raw[0x28:][:ext4MapSize]
	var extents []extent
	if inode.has(ext4HasExtents) {
		extents = fs.appendExtentTree(nil, root, maxTreeDepth)
	} else {
		extents = fs.readBlockMap(root)
	}

	journalInode := fs.field(0xe0)
	switch {
	case inode.number == ext4ResizeInode:
		// Only its map is needed, which is kept by now. The blocks in it were never written.
	case inode.number == journalInode:
		fs.keepJournalSuperblock(extents)
	case inode.has(ext4Encrypted | ext4Verity):
		// Such a file has data beyond its size, so all its blocks are kept whole.
		for _, e := range extents {
			fs.keep(e.inVolume, e.length)
		}
	case inode.kind() == modeDir:
		for _, e := range extents {
			fs.keep(e.inVolume, e.length)
			for at := int64(0); at < e.length && !fs.failed(); at += fs.blockSize {
				fs.cleanFolderBlock(inode, e.inVolume+at, e.inFile+at == 0)
			}
		}
	default:
		fs.keepContent(extents, inode.size())
	}
}

// keepJournalSuperblock drops the log, which has copies of old blocks.
func (fs *ext4) keepJournalSuperblock(extents []extent) {
	const superblockSize, logStartAt = 1024, 0x1c
	if !fs.check(len(extents) > 0 && extents[0].inFile == 0, "ext4 journal") {
		return
	}
	if be.Uint32(fs.read(extents[0].inVolume+logStartAt, 4)) != 0 {
		fs.fail("its ext4 journal has not been replayed")
	}
	fs.keep(extents[0].inVolume, superblockSize)
}

// appendExtentTree keeps the blocks of a tree, and appends the extents that were written.
// One that is only reserved, as by fallocate, still holds whatever was there before.
func (fs *ext4) appendExtentTree(extents []extent, node []byte, depthLeft int) []extent {
	const magic, entrySize, maxWritten = 0xf30a, 12, 32768
	count := int(le.Uint16(node[2:]))
	depth := le.Uint16(node[6:])
	valid := le.Uint16(node) == magic && (count+1)*entrySize <= len(node) && depthLeft > 0
	if !fs.check(valid && len(extents) < MaxRanges, "ext4 extent tree") {
		return nil
	}
	for entry := range slices.Chunk(node[entrySize:][:count*entrySize], entrySize) {
		if depth > 0 {
			child := int64(le.Uint32(entry[4:])) | int64(le.Uint16(entry[8:]))<<32
			fs.keepBlocks(child, 1)
			extents = fs.appendExtentTree(extents, fs.readBlock(child), depthLeft-1)
			continue
		}
		// A length above maxWritten marks an extent that is only reserved.
		if blocks := int64(le.Uint16(entry[4:])); blocks <= maxWritten {
			first := int64(le.Uint32(entry[8:])) | int64(le.Uint16(entry[6:]))<<32
			extents = fs.appendBlocks(extents, int64(le.Uint32(entry)), first, blocks)
		}
	}
	return extents
}

func (fs *ext4) appendBlocks(extents []extent, inFile, first, count int64) []extent {
	next := extent{
		inFile:   inFile * fs.blockSize,
		inVolume: first * fs.blockSize,
		length:   count * fs.blockSize,
	}
	if len(extents) > 0 {
		last := &extents[len(extents)-1]
		if last.inFile+last.length == next.inFile && last.inVolume+last.length == next.inVolume {
			last.length += next.length
			return extents
		}
	}
	return append(extents, next)
}

// readBlockMap reads the map of ext2 and ext3: twelve blocks, and then three trees of
// block numbers that are one, two and three levels deep.
func (fs *ext4) readBlockMap(root []byte) (extents []extent) {
	const direct = 12
	perBlock := fs.blockSize / 4
	// span is the number of the file's blocks that one pointer stands for.
	var walk func(pointer []byte, inFile, span int64)
	walk = func(pointer []byte, inFile, span int64) {
		block := int64(le.Uint32(pointer))
		if block == 0 || !fs.check(len(extents) < MaxRanges, "ext4 block map") {
			return
		}
		if span == 1 {
			extents = fs.appendBlocks(extents, inFile, block, 1)
			return
		}
		fs.keepBlocks(block, 1)
		pointers := fs.readBlock(block)
		for i := range perBlock {
			walk(pointers[4*i:], inFile+i*span/perBlock, span/perBlock)
		}
	}
	inFile := int64(0)
	span := int64(1)
	for i := range ext4MapSize / 4 {
		if i >= direct {
			span *= perBlock
		}
		walk(root[4*i:], inFile, span)
		inFile += span
	}
	return extents
}
