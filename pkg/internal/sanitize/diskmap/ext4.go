package diskmap

import "hash/crc32"

// The layout is that of the kernel's Documentation/filesystems/ext4. It covers ext2 and
// ext3 too. The block bitmaps are not consulted: a block is in use if it is metadata, or
// if a live inode points to it.

const ext4SuperblockAt, ext4SuperblockSize = 1024, 1024

// Features, by the field of the superblock that holds them.
const (
	ext4CompatSparseSuper2 = 0x200

	ext4IncompatRecover  = 0x4
	ext4IncompatMetaBG   = 0x10
	ext4Incompat64Bit    = 0x80
	ext4IncompatMMP      = 0x100
	ext4IncompatCsumSeed = 0x2000
	// The others are filetype, extent, flex_bg, ea_inode, large_dir, inline_data, encrypt
	// and casefold.
	ext4IncompatKnown = 0x3e7d2

	ext4ROSparseSuper  = 0x1
	ext4ROGroupCsum    = 0x10
	ext4ROMetadataCsum = 0x400
	// The others are large_file, huge_file, dir_nlink, extra_isize, quota, bigalloc,
	// read-only, project, shared_blocks, verity and orphan_present.
	ext4ROKnown = 0x1f77b
)

type ext4 struct {
	*scanner
	super                      []byte
	compat, incompat, roCompat uint32

	blockSize, descriptorSize, inodeSize int64
	blocksPerGroup, inodesPerGroup       int64
	firstBlock, groups                   int64
}

func scanExt4(s *scanner) {
	fs := ext4{scanner: s, super: s.read(ext4SuperblockAt, ext4SuperblockSize)}
	if !fs.readSuperblock() {
		return
	}
	s.keep(0, ext4SuperblockAt+ext4SuperblockSize) // A boot loader may come first.
	if fs.incompat&ext4IncompatMMP != 0 {
		mountProtectionBlock := int64(le.Uint64(fs.super[0x168:]))
		fs.keepBlocks(mountProtectionBlock, 1)
	}
	var descriptors []byte
	for group := int64(0); group < fs.groups && !s.failed(); group++ {
		if len(descriptors) == 0 {
			descriptors = fs.readBlock(fs.descriptorBlock(group))
		}
		fs.keepGroupHeader(group)
		fs.scanGroup(group, descriptors[:fs.descriptorSize])
		descriptors = descriptors[fs.descriptorSize:]
	}
}

// field returns a 32-bit field of the superblock.
func (fs *ext4) field(offset int) int64 { return int64(le.Uint32(fs.super[offset:])) }

func (fs *ext4) readSuperblock() bool {
	const hasErrors = 0x2
	fs.compat = le.Uint32(fs.super[0x5c:])
	fs.incompat = le.Uint32(fs.super[0x60:])
	fs.roCompat = le.Uint32(fs.super[0x64:])
	state := le.Uint16(fs.super[0x3a:])
	firstOrphan := fs.field(0xe8)
	switch {
	case state&hasErrors != 0:
		fs.fail("its ext4 has errors that fsck has to repair")
	case fs.incompat&ext4IncompatRecover != 0, firstOrphan != 0:
		fs.fail("its ext4 journal has not been replayed")
	case fs.incompat&^ext4IncompatKnown != 0, fs.roCompat&^ext4ROKnown != 0:
		fs.fail("its ext4 has features that Mirage does not know")
	}

	fs.blockSize = 1024 << min(fs.field(0x18), 7)
	fs.firstBlock = fs.field(0x14)
	fs.blocksPerGroup = fs.field(0x20)
	fs.inodesPerGroup = fs.field(0x28)
	fs.inodeSize = 128
	fs.descriptorSize = 32
	if revision := fs.field(0x4c); revision > 0 {
		fs.inodeSize = int64(le.Uint16(fs.super[0x58:]))
	}
	blocks := fs.field(0x04)
	if fs.incompat&ext4Incompat64Bit != 0 {
		blocks |= fs.field(0x150) << 32
		fs.descriptorSize = int64(le.Uint16(fs.super[0xfe:]))
	}
	valid := fs.blockSize <= 64<<10 &&
		blocks > fs.firstBlock && blocks <= fs.size/fs.blockSize &&
		fs.blocksPerGroup >= 256 &&
		fs.inodesPerGroup > 0 && fs.inodesPerGroup <= 8*fs.blockSize &&
		isPowerOfTwo(fs.inodeSize, 128, min(fs.blockSize, 4096)) &&
		isPowerOfTwo(fs.descriptorSize, 32, 1024)
	if !fs.check(valid, "ext4 superblock") {
		return false
	}
	fs.groups = divideUp(blocks-fs.firstBlock, fs.blocksPerGroup)
	return true
}

func (fs *ext4) readBlock(block int64) []byte { return fs.read(block*fs.blockSize, fs.blockSize) }

func (fs *ext4) keepBlocks(first, count int64) { fs.keep(first*fs.blockSize, count*fs.blockSize) }

func (fs *ext4) hasSuperblock(group int64) bool {
	switch {
	case group == 0:
		return true
	case fs.compat&ext4CompatSparseSuper2 != 0: // The superblock names the two backups.
		return group == fs.field(0x24c) || group == fs.field(0x250)
	case fs.roCompat&ext4ROSparseSuper == 0:
		return true
	}
	// With sparse_super, the backups are in the powers of 3, 5 and 7.
	for _, base := range []int64{3, 5, 7} {
		rest := group
		for rest%base == 0 {
			rest /= base
		}
		if rest == 1 {
			return true
		}
	}
	return false
}

// afterSuperblock returns a group's first block behind its copy of the superblock, if any.
func (fs *ext4) afterSuperblock(group int64) int64 {
	first := fs.firstBlock + group*fs.blocksPerGroup
	if !fs.hasSuperblock(group) {
		return first
	}
	return max(first, ext4SuperblockAt/fs.blockSize) + 1
}

func (fs *ext4) descriptorsPerBlock() int64 { return fs.blockSize / fs.descriptorSize }

// tableBlocks counts the blocks of descriptors that follow each superblock. With meta_bg,
// the later ones lie in the groups that they describe.
func (fs *ext4) tableBlocks() int64 {
	if fs.incompat&ext4IncompatMetaBG != 0 {
		return fs.field(0x104)
	}
	return divideUp(fs.groups, fs.descriptorsPerBlock())
}

// descriptorBlock returns the block of descriptors that begins with a group's.
func (fs *ext4) descriptorBlock(group int64) int64 {
	if index := group / fs.descriptorsPerBlock(); index < fs.tableBlocks() {
		return fs.afterSuperblock(0) + index
	}
	return fs.afterSuperblock(group)
}

// keepGroupHeader keeps a group's copies of the superblock and of descriptors.
func (fs *ext4) keepGroupHeader(group int64) {
	next := fs.afterSuperblock(group)
	if fs.hasSuperblock(group) && group > 0 {
		fs.keep((next-1)*fs.blockSize, ext4SuperblockSize)
	}
	perBlock := fs.descriptorsPerBlock()
	if group/perBlock < fs.tableBlocks() {
		if fs.hasSuperblock(group) {
			fs.keepBlocks(next, fs.tableBlocks())
		}
		return
	}
	// With meta_bg, a block of descriptors is in the first, second and last of its groups.
	if place := group % perBlock; place <= 1 || place == perBlock-1 {
		fs.keepBlocks(next, 1)
	}
}

func (fs *ext4) scanGroup(group int64, descriptor []byte) {
	const inodesUninit, blocksUninit = 0x1, 0x2
	blockAt := func(offset int) int64 {
		block := int64(le.Uint32(descriptor[offset:]))
		if len(descriptor) >= 64 { // A long descriptor has the high half too.
			block |= int64(le.Uint32(descriptor[offset+0x20:])) << 32
		}
		return block
	}
	blockBitmap, inodeBitmap, inodeTable := blockAt(0), blockAt(4), blockAt(8)
	var flags uint16
	if fs.roCompat&(ext4ROGroupCsum|ext4ROMetadataCsum) != 0 {
		flags = le.Uint16(descriptor[0x12:])
	}
	if flags&blocksUninit == 0 {
		fs.keepBlocks(blockBitmap, 1)
	}
	if flags&inodesUninit != 0 {
		return
	}
	fs.keepBlocks(inodeBitmap, 1)
	fs.scanInodeTable(group, fs.readBlock(inodeBitmap), inodeTable*fs.blockSize)
}

// scanInodeTable keeps a group's live inodes, and the blocks that they point to.
func (fs *ext4) scanInodeTable(group int64, bitmap []byte, tableAt int64) {
	isTaken := func(index int64) bool { return bitmap[index/8]&(1<<(index%8)) != 0 }
	count := fs.inodesPerGroup
	for count > 0 && !isTaken(count-1) {
		count--
	}
	if !fs.checkBounds(tableAt, count*fs.inodeSize) {
		return
	}
	table := fs.read(tableAt, count*fs.inodeSize)
	var live []ext4Inode
	for index := range count {
		inode := ext4Inode{raw: table[index*fs.inodeSize:], number: group*fs.inodesPerGroup + index + 1}
		if isTaken(index) && !inode.isDeleted() {
			fs.keep(tableAt+index*fs.inodeSize, fs.inodeSize)
			live = append(live, inode)
		}
	}
	for _, inode := range live {
		fs.scanInode(inode)
	}
}

// ext4Checksum continues ext4's CRC, which unlike the usual one is never inverted.
func ext4Checksum(sum uint32, data []byte) uint32 {
	return ^crc32.Update(^sum, castagnoli(), data)
}

func (fs *ext4) checksumSeed() uint32 {
	if fs.incompat&ext4IncompatCsumSeed != 0 {
		return le.Uint32(fs.super[0x270:])
	}
	uuid := fs.super[0x68:][:16]
	return ext4Checksum(^uint32(0), uuid)
}
