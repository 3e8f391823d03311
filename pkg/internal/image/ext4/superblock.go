package ext4

import "time"

const (
	compatJournal  = 0x04
	compatXattrs   = 0x08
	compatDirIndex = 0x20

	incompatFileType = 0x002
	incompatMetaBG   = 0x010
	incompatExtents  = 0x040
	incompatFlexBG   = 0x200

	roSparseSuper = 0x01
	roLargeFile   = 0x02
	roHugeFile    = 0x08
	roUninitBG    = 0x10
	roDirNlink    = 0x20
	roExtraIsize  = 0x40

	// The kernel grows a file system by one flexible group a transaction, so
	// they are large: 64 groups, or 8 GiB.
	log2GroupsPerFlex = 6
)

// superblock returns the block that holds struct ext4_super_block for the group inGroup.
func (w *Writer) superblock(groups []group, total, inGroup uint32) []byte {
	var freeBlocks, usedInodes uint32
	for _, g := range groups {
		freeBlocks += g.freeBlocks
		usedInodes += g.usedInodes
	}
	inodes := uint32(len(groups)) * inodesPerGroup
	now := uint32(time.Now().Unix())

	block := make([]byte, blockSize)
	raw := block
	if inGroup == 0 {
		raw = block[1024:] // behind the room for a boot loader
	}
	le.PutUint32(raw[0x00:], inodes)
	le.PutUint32(raw[0x04:], total)
	le.PutUint32(raw[0x0C:], freeBlocks)
	le.PutUint32(raw[0x10:], inodes-usedInodes)
	le.PutUint32(raw[0x18:], 2) // blocks of 1024 << 2 bytes
	le.PutUint32(raw[0x1C:], 2) // and clusters alike
	le.PutUint32(raw[0x20:], blocksPerGroup)
	le.PutUint32(raw[0x24:], blocksPerGroup)
	le.PutUint32(raw[0x28:], inodesPerGroup)
	le.PutUint32(raw[0x30:], now)    // written
	le.PutUint16(raw[0x36:], 0xFFFF) // no check after some number of mounts
	le.PutUint16(raw[0x38:], 0xEF53) // magic
	le.PutUint16(raw[0x3A:], 1)      // clean
	le.PutUint16(raw[0x3C:], 1)      // continue after errors
	le.PutUint32(raw[0x40:], now)    // checked
	le.PutUint32(raw[0x4C:], 1)      // revision
	le.PutUint32(raw[0x54:], firstInode)
	le.PutUint16(raw[0x58:], inodeSize)
	le.PutUint16(raw[0x5A:], uint16(inGroup))
	compat := uint32(compatXattrs | compatDirIndex)
	if !w.opts.ReadOnly {
		compat |= compatJournal
		le.PutUint32(raw[0xE0:], journalInode)
	}
	le.PutUint32(raw[0x5C:], compat)
	le.PutUint32(raw[0x60:], incompatFileType|incompatMetaBG|incompatExtents|incompatFlexBG)
	le.PutUint32(raw[0x64:], roSparseSuper|roLargeFile|roHugeFile|roUninitBG|roDirNlink|roExtraIsize)
	copy(raw[0x68:], w.uuid[:])
	copy(raw[0x78:], w.opts.Label)
	copy(raw[0xEC:], w.hashSeed[:])
	raw[0xFC] = hashHalfMD4
	le.PutUint32(raw[0x100:], 0xC)            // mount with user_xattr and acl
	le.PutUint32(raw[0x108:], now)            // made
	le.PutUint16(raw[0x15C:], inodeExtraSize) // the minimum
	le.PutUint16(raw[0x15E:], inodeExtraSize) // the size for new inodes
	le.PutUint32(raw[0x160:], 0x2)            // names hash as unsigned bytes
	raw[0x174] = log2GroupsPerFlex
	return block
}
