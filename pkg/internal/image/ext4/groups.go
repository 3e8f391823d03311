package ext4

import (
	"slices"
)

const (
	// inodesPerGroup is mke2fs's density, an inode for every 16 KiB. Growth keeps it.
	inodesPerGroup = 8192
	tableBlocks    = inodesPerGroup * inodeSize / blockSize

	descriptorSize = 32
	// groupsPerMeta is the number of groups that one block describes.
	groupsPerMeta = blockSize / descriptorSize

	// A writable file system has this much room until it is grown.
	spareBlocks = 64 * blocksPerMiB
	spareInodes = 4096

	groupInodesUninit = 0x1
	groupBlocksUninit = 0x2
	groupTableZeroed  = 0x4
)

// group is the descriptor of a block group.
type group struct {
	// start is the first of its two bitmaps, which its inode table follows.
	start                        uint32
	freeBlocks, usedInodes, dirs uint32
	flags                        uint16
}

func (g group) blockBitmap() uint32 { return g.start }
func (g group) inodeBitmap() uint32 { return g.start + 1 }
func (g group) inodeTable() uint32  { return g.start + 2 }

// hasSuperblock reports whether a group starts with a copy of the superblock.
func hasSuperblock(group uint32) bool {
	// With sparse_super, those are group 0 and the powers of 3, 5 and 7.
	for _, base := range [...]uint32{3, 5, 7} {
		power := uint32(1)
		for power < group {
			power *= base
		}
		if power == group {
			return true
		}
	}
	return group == 0
}

// hasDescriptors reports whether a group has a copy of the block that describes
// it and its neighbours.
func hasDescriptors(group uint32) bool {
	place := group % groupsPerMeta
	return place <= 1 || place == groupsPerMeta-1
}

// headerBlocks counts the blocks at a group's start whose use is fixed.
func headerBlocks(group uint32) (n uint32) {
	if hasSuperblock(group) {
		n++
	}
	if hasDescriptors(group) {
		n++
	}
	return n
}

// storeGroups writes all that is kept by block group: inodes, bitmaps,
// descriptors and superblocks.
func (w *Writer) storeGroups(inodes []*inode) error {
	var (
		groups []group
		used   bitmap
	)
	// Each group's tables take room, which may call for one more group.
	for len(groups)*blocksPerGroup < int(w.totalBlocks(len(inodes))) {
		run, err := w.blocks.allocate(2+tableBlocks, 2+tableBlocks)
		if err != nil {
			return err
		}
		used.set(run.start, run.count)
		g := group{start: run.start, flags: groupTableZeroed}
		first := min(len(groups)*inodesPerGroup, len(inodes))
		end := min(first+inodesPerGroup, len(inodes))
		if err := w.storeInodes(&g, inodes[first:end], &used); err != nil {
			return err
		}
		groups = append(groups, g)
	}

	total := w.totalBlocks(len(inodes))
	used.set(total, uint32(len(groups))*blocksPerGroup-total) // the last bitmap's padding
	for i := range groups {
		g := &groups[i]
		first := uint32(i) * blocksPerGroup
		used.set(first, headerBlocks(uint32(i)))
		own := used[first/8:][:blockSize]
		g.freeBlocks = blocksPerGroup - own.count()
		if first >= w.blocks.next && i < len(groups)-1 {
			// An empty group needs no bitmap, except for the last, whose bitmap has the padding.
			g.flags |= groupBlocksUninit
			continue
		}
		if err := w.blocks.write(g.blockBitmap(), own); err != nil {
			return err
		}
	}
	if err := w.storeHeaders(groups, total); err != nil {
		return err
	}
	return w.blocks.finish(total, used)
}

// totalBlocks is the size that the blocks taken so far and the inodes call for.
func (w *Writer) totalBlocks(inodes int) uint32 {
	blocks := int64(w.blocks.next)
	if !w.opts.ReadOnly {
		blocks += spareBlocks
		inodes += spareInodes
	}
	// The group that holds the last inode must have at least one block.
	forInodes := int64(inodes-1)/inodesPerGroup*blocksPerGroup + 1
	forMinSize := (w.opts.MinSize + blockSize - 1) / blockSize
	blocks = max(blocks, forInodes, forMinSize)
	return uint32((blocks + blocksPerMiB - 1) / blocksPerMiB * blocksPerMiB)
}

func (w *Writer) storeInodes(g *group, inodes []*inode, used *bitmap) error {
	if len(inodes) == 0 {
		g.flags |= groupInodesUninit
		return nil
	}
	g.usedInodes = uint32(len(inodes))
	table := make([]byte, len(inodes)*inodeSize)
	for i, node := range inodes {
		if node == nil {
			continue
		}
		if node.isDir() {
			g.dirs++
		}
		if err := w.storeInode(table[i*inodeSize:][:inodeSize], node, used); err != nil {
			return err
		}
	}
	var taken bitmap
	taken.set(0, g.usedInodes)
	taken.set(inodesPerGroup, 8*blockSize-inodesPerGroup) // padding
	if err := w.blocks.write(g.inodeBitmap(), taken); err != nil {
		return err
	}
	return w.blocks.write(g.inodeTable(), table)
}

// storeHeaders writes the superblock and the descriptors with all their copies.
func (w *Writer) storeHeaders(groups []group, total uint32) error {
	descriptors := make([]byte, len(groups)*descriptorSize)
	for i, g := range groups {
		w.putDescriptor(descriptors[i*descriptorSize:], uint32(i), g)
	}
	descriptorBlocks := slices.Collect(slices.Chunk(descriptors, blockSize))
	for i := range uint32(len(groups)) {
		block := i * blocksPerGroup
		if hasSuperblock(i) {
			if err := w.blocks.write(block, w.superblock(groups, total, i)); err != nil {
				return err
			}
			block++
		}
		if hasDescriptors(i) {
			if err := w.blocks.write(block, descriptorBlocks[i/groupsPerMeta]); err != nil {
				return err
			}
		}
	}
	return nil
}

// putDescriptor fills raw with struct ext4_group_desc.
func (w *Writer) putDescriptor(raw []byte, number uint32, g group) {
	le.PutUint32(raw[0x00:], g.blockBitmap())
	le.PutUint32(raw[0x04:], g.inodeBitmap())
	le.PutUint32(raw[0x08:], g.inodeTable())
	le.PutUint16(raw[0x0C:], uint16(g.freeBlocks))
	le.PutUint16(raw[0x0E:], uint16(inodesPerGroup-g.usedInodes)) // free
	le.PutUint16(raw[0x10:], uint16(g.dirs))
	le.PutUint16(raw[0x12:], g.flags)
	le.PutUint16(raw[0x1C:], uint16(inodesPerGroup-g.usedInodes)) // never used, so fsck may skip them
	checksum := crc16(slices.Concat(w.uuid[:], le.AppendUint32(nil, number), raw[:0x1E]))
	le.PutUint16(raw[0x1E:], checksum)
}

func crc16(data []byte) uint16 {
	crc := uint16(0xFFFF)
	for _, b := range data {
		crc ^= uint16(b)
		for range 8 {
			crc = (crc >> 1) ^ ((crc & 1) * 0xA001)
		}
	}
	return crc
}
