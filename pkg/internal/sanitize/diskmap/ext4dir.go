package diskmap

import (
	"bytes"
)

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
	beginsEmpty := le.Uint32(block) == 0 && block[6] == 0 // No inode, and no name.
	if !isRoot && !beginsEmpty {
		return false
	}
	slotsAt := 8 // Behind the empty entry.
	if isRoot {
		slotsAt = 32 // Behind ".", ".." and the tree's settings.
	}
	slots := block[slotsAt:]
	if hasChecksum {
		slots = slots[:len(slots)-slotSize]
	}
	limit := int(le.Uint16(slots))
	count := int(le.Uint16(slots[2:]))
	if limit*slotSize != len(slots) || count == 0 || count > limit {
		return false
	}
	clear(slots[count*slotSize:])
	return true
}

// cleanExt4Entries erases all but the live entries, and reports whether they are valid.
func cleanExt4Entries(entries []byte) bool {
	const nameLengthAt, nameAt = 6, 8
	for len(entries) > 0 {
		if len(entries) < nameAt {
			return false
		}
		length := int(le.Uint16(entries[4:]))
		if length == 0 || length == 0xffff {
			length = 64 << 10 // It does not fit in the field's 16 bits.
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
