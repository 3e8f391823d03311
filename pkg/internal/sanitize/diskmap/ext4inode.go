package diskmap

import (
	"bytes"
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
	attributes := int64(le.Uint32(inode.raw[0x68:]))
	if fs.incompat&ext4Incompat64Bit != 0 {
		attributes |= int64(le.Uint16(inode.raw[0x76:])) << 32
	}
	if attributes != 0 {
		fs.keepBlocks(attributes, 1)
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

	switch journal := fs.field(0xe0); {
	case inode.number == ext4ResizeInode:
		// Its map is all that matters. It points to room that was never written.
	case inode.number == journal:
		fs.keepJournalSuperblock(extents)
	case inode.has(ext4Encrypted | ext4Verity):
		// Their last block, and what follows it, is more than padding.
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
	count, depth := int(le.Uint16(node[2:])), le.Uint16(node[6:])
	sound := le.Uint16(node) == magic && (count+1)*entrySize <= len(node) && depthLeft > 0
	if !fs.check(sound && len(extents) < MaxRanges, "ext4 extent tree") {
		return nil
	}
	for entry := range slices.Chunk(node[entrySize:][:count*entrySize], entrySize) {
		if depth > 0 {
			child := int64(le.Uint32(entry[4:])) | int64(le.Uint16(entry[8:]))<<32
			fs.keepBlocks(child, 1)
			extents = fs.appendExtentTree(extents, fs.readBlock(child), depthLeft-1)
		} else if blocks := int64(le.Uint16(entry[4:])); blocks <= maxWritten {
			first := int64(le.Uint32(entry[8:])) | int64(le.Uint16(entry[6:]))<<32
			extents = fs.appendBlocks(extents, int64(le.Uint32(entry)), first, blocks)
		}
	}
	return extents
}

func (fs *ext4) appendBlocks(extents []extent, inFile, first, count int64) []extent {
	next := extent{inFile * fs.blockSize, first * fs.blockSize, count * fs.blockSize}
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
	inFile, span := int64(0), int64(1)
	for i := range ext4MapSize / 4 {
		if i >= direct {
			span *= perBlock
		}
		walk(root[4*i:], inFile, span)
		inFile += span
	}
	return extents
}

// cleanFolderBlock erases the names of deleted files, which Linux leaves before 5.13.
func (fs *ext4) cleanFolderBlock(folder ext4Inode, offset int64, isFirst bool) {
	old := fs.read(offset, fs.blockSize)
	block := bytes.Clone(old)
	hasChecksum := fs.roCompat&ext4ROMetadataCsum != 0
	if folder.has(ext4Indexed) && cleanExt4Index(block, isFirst, hasChecksum) {
		fs.writeIfChanged(offset, old, block)
		return
	}
	const tailSize = 12
	entries := block
	if hasChecksum {
		entries = block[:len(block)-tailSize]
	}
	if !fs.check(cleanExt4Entries(entries), "ext4 folder") {
		return
	}
	if hasChecksum {
		sum := ext4Checksum(fs.checksumSeed(), le.AppendUint32(nil, uint32(folder.number)))
		sum = ext4Checksum(sum, folder.raw[0x64:][:4]) // The inode's generation.
		sumAt := len(block) - 4
		fs.check(le.Uint32(old[sumAt:]) == ext4Checksum(sum, old[:len(entries)]), "ext4 folder")
		le.PutUint32(block[sumAt:], ext4Checksum(sum, entries))
	}
	fs.writeIfChanged(offset, old, block)
}

// cleanExt4Index erases the unused slots of a block of a folder's hash tree, which its
// checksum does not cover. It reports whether the block is one.
func cleanExt4Index(block []byte, isRoot, hasChecksum bool) bool {
	const slotSize = 8
	slotsAt := 8 // Behind an empty entry.
	if isRoot {
		slotsAt = 32 // Behind ".", ".." and the tree's settings.
	} else if le.Uint32(block) != 0 || block[6] != 0 {
		return false
	}
	slots := block[slotsAt:]
	if hasChecksum {
		slots = slots[:len(slots)-slotSize]
	}
	limit, count := int(le.Uint16(slots)), int(le.Uint16(slots[2:]))
	if limit*slotSize != len(slots) || count == 0 || count > limit {
		return false
	}
	clear(slots[count*slotSize:])
	return true
}

// cleanExt4Entries erases all but the live entries, and reports whether they are sound.
func cleanExt4Entries(entries []byte) bool {
	const nameLengthAt, nameAt = 6, 8
	for len(entries) > 0 {
		if len(entries) < nameAt {
			return false
		}
		length := int(le.Uint16(entries[4:]))
		if length == 0 || length == 0xffff {
			length = 64 << 10
		}
		used := nameAt + int(entries[nameLengthAt])
		if isDeleted := le.Uint32(entries) == 0; isDeleted {
			used = nameLengthAt
		}
		if length < max(used, nameAt) || length > len(entries) {
			return false
		}
		clear(entries[used:length])
		entries = entries[length:]
	}
	return true
}
