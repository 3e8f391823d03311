package diskmap

import (
	"bytes"
	"hash/crc32"
	"slices"
)

// The ways in which an inode's fork holds its content.
const (
	xfsDevice  = 0
	xfsLocal   = 1
	xfsExtents = 2
	xfsBtree   = 3
)

const xfsExtentSize = 16

func (fs *xfs) scanInode(number uint64, offset int64, raw []byte) {
	const forksAt, checksumAt, hasLargeCounts = 176, 100, 0x10
	attributesAt := int(raw[82]) * 8
	if !fs.check(string(raw[:2]) == "IN" && forksAt+attributesAt+4 <= len(raw), "XFS inode") {
		return
	}
	inode := bytes.Clone(raw)
	data, attributes := inode[forksAt:], []byte(nil)
	kind := be.Uint16(raw[2:]) & modeType
	if isFree := kind == 0; isFree {
		clear(data)
		fs.rewrite(offset, raw, inode, checksumAt)
		return
	}
	if attributesAt > 0 {
		data, attributes = data[:attributesAt], data[attributesAt:]
	}
	size := int64(be.Uint64(raw[56:]))
	dataExtents, attributeExtents := int64(be.Uint32(raw[76:])), int64(be.Uint16(raw[80:]))
	if be.Uint64(raw[120:])&hasLargeCounts != 0 {
		dataExtents, attributeExtents = int64(be.Uint64(raw[24:])), dataExtents
	}

	format := raw[5]
	used := fs.cleanFork(data, format, size, dataExtents)
	if attributes != nil {
		fs.cleanFork(attributes, raw[83], int64(be.Uint16(attributes)), attributeExtents)
	}
	fs.rewrite(offset, raw, inode, checksumAt)
	if fs.failed() || fs.isSystemFile(number) {
		return
	}

	var records []byte
	switch format {
	case xfsExtents:
		records = used
	case xfsBtree:
		records = fs.appendRecords(nil, be.Uint16(data), be.Uint16(data[2:]), data[4:], maxTreeDepth)
	}
	switch kind {
	case modeRegular:
		fs.scanFile(records, size)
	case modeDir:
		for record := range slices.Chunk(records, xfsExtentSize) {
			e, _ := fs.decodeExtent(record)
			fs.cleanFolder(e)
		}
	}
}

// isSystemFile finds the quota and realtime files, whose size says nothing of their content.
func (fs *xfs) isSystemFile(number uint64) bool {
	return slices.ContainsFunc([]int{64, 72, 160, 168, 232}, func(field int) bool {
		return be.Uint64(fs.super[field:]) == number
	})
}

// cleanFork erases what follows a fork's content, and returns the content.
func (fs *xfs) cleanFork(fork []byte, format byte, localSize, extents int64) []byte {
	used := int64(len(fork))
	switch format {
	case xfsDevice:
		used = 4
	case xfsLocal:
		used = localSize
	case xfsExtents:
		used = extents * xfsExtentSize
	}
	if !fs.check(used >= 0 && used <= int64(len(fork)), "XFS inode") {
		return nil
	}
	clear(fork[used:])
	return fork[:used]
}

// rewrite stores an edited inode or block with its new checksum.
func (fs *xfs) rewrite(offset int64, old, edited []byte, checksumAt int) {
	if bytes.Equal(old, edited) {
		return
	}
	checksum := func(data []byte) uint32 {
		zeroed := slices.Concat(data[:checksumAt], make([]byte, 4), data[checksumAt+4:])
		return crc32.Checksum(zeroed, castagnoli())
	}
	fs.check(checksum(old) == le.Uint32(old[checksumAt:]), "XFS metadata")
	le.PutUint32(edited[checksumAt:], checksum(edited))
	fs.writeIfChanged(offset, old, edited)
}

// appendRecords appends the extent records below one node of a file's tree.
func (fs *xfs) appendRecords(records []byte, level, count uint16, body []byte, depthLeft int) []byte {
	const headerSize = 72
	room := len(body) / xfsExtentSize
	if !fs.check(int(count) <= room && depthLeft > 0 && len(records) < MaxRanges*xfsExtentSize, "XFS extent tree") {
		return nil
	}
	if level == 0 {
		return append(records, body[:int(count)*xfsExtentSize]...)
	}
	pointers := body[room*8:]
	for i := range int(count) {
		child := fs.read(fs.offsetOf(be.Uint64(pointers[8*i:])), fs.blockSize)
		fs.check(string(child[:4]) == "BMA3", "XFS extent tree")
		records = fs.appendRecords(records, be.Uint16(child[4:]), be.Uint16(child[6:]), child[headerSize:], depthLeft-1)
	}
	return records
}

// decodeExtent unpacks a flag, 54 bits of offset, 52 of block number and 21 of length.
func (fs *xfs) decodeExtent(record []byte) (e extent, written bool) {
	high, low := be.Uint64(record), be.Uint64(record[8:])
	return extent{
		inFile:   int64(high<<1>>10) * fs.blockSize,
		inVolume: fs.offsetOf(high&0x1ff<<43 | low>>21),
		length:   int64(low&(1<<21-1)) * fs.blockSize,
	}, high>>63 == 0
}

func (fs *xfs) scanFile(records []byte, size int64) {
	var content []extent
	for record := range slices.Chunk(records, xfsExtentSize) {
		e, written := fs.decodeExtent(record)
		fs.exclude(e.inVolume, e.length)
		if written {
			content = append(content, e)
		}
	}
	fs.keepContent(content, size)
}

// cleanFolder erases the names of deleted files in one extent of a folder.
func (fs *xfs) cleanFolder(e extent) {
	const headerSize, checksumAt = 64, 4
	size := fs.folderBlockSize
	for at := -e.inFile & (size - 1); at+size <= e.length && !fs.failed(); at += size {
		old := fs.read(e.inVolume+at, size)
		block := bytes.Clone(old)
		end := size
		switch string(block[:4]) {
		case "XDD3":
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

// cleanXFSEntries erases all but the live entries, and reports whether they are sound.
// Each entry and each gap is a multiple of 8 bytes, and ends in its own offset.
func cleanXFSEntries(entries []byte) bool {
	const gapMark, nameLengthAt, offsetSize = 0xffff, 8, 2
	for len(entries) >= 8 {
		used, length := 4, int(be.Uint16(entries[2:]))
		if be.Uint16(entries) != gapMark {
			if len(entries) <= nameLengthAt {
				return false
			}
			used = nameLengthAt + 1 + int(entries[nameLengthAt]) + 1 // The file's type follows its name.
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
