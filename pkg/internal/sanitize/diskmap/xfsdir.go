package diskmap

import (
	"bytes"
)

// cleanFolder erases the names of deleted files in one extent of a folder.
func (fs *xfs) cleanFolder(e extent) {
	const headerSize, checksumAt = 64, 4
	size := fs.folderBlockSize
	// A folder's block may span several of the disk's, so the extent may begin within one.
	firstWhole := -e.inFile & (size - 1)
	for at := firstWhole; at+size <= e.length && !fs.failed(); at += size {
		old := fs.read(e.inVolume+at, size)
		block := bytes.Clone(old)
		end := size
		switch string(block[:4]) {
		case "XDD3": // A block with nothing but entries.
		case "XDB3": // The only block of a folder, which ends in a table of hashes.
			end -= 8 + 8*int64(be.Uint32(block[size-8:]))
		default:
			continue
		}
		if fs.check(end >= headerSize && cleanXFSEntries(block[headerSize:end]), "XFS folder") {
			fs.rewrite(e.inVolume+at, old, block, checksumAt)
		}
	}
}

// cleanXFSEntries erases all but the live entries, and reports whether they are valid.
// Each entry and each gap is a multiple of 8 bytes, and ends in its own offset.
func cleanXFSEntries(entries []byte) bool {
	const gapMark, nameLengthAt, offsetSize = 0xffff, 8, 2
	for len(entries) >= 8 {
		used := 4 // A gap's mark and length.
		length := int(be.Uint16(entries[2:]))
		if be.Uint16(entries) != gapMark {
			if len(entries) <= nameLengthAt {
				return false
			}
			// The entry's name is followed by one byte for the file's type.
			used = nameLengthAt + 1 + int(entries[nameLengthAt]) + 1
			length = (used + offsetSize + 7) &^ 7
		}
		if length < used+offsetSize || length > len(entries) {
			return false
		}
		clear(entries[used : length-offsetSize])
		entries = entries[length:]
	}
	return len(entries) == 0
}
