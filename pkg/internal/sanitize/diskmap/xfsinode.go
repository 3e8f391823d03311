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
	// The inode ends in two forks: one for the data, and maybe one for the attributes.
	data := inode[forksAt:]
	var attributes []byte
	kind := be.Uint16(raw[2:]) & modeType
	if isFree := kind == 0; isFree {
		clear(data)
		fs.rewrite(offset, raw, inode, checksumAt)
		return
	}
	if attributesAt > 0 {
		attributes = data[attributesAt:]
		data = data[:attributesAt]
	}
	size := int64(be.Uint64(raw[56:]))
	dataExtents := int64(be.Uint32(raw[76:]))
	attributeExtents := int64(be.Uint16(raw[80:]))
	if flags := be.Uint64(raw[120:]); flags&hasLargeCounts != 0 {
		// With nrext64, both counts are wider and lie elsewhere.
		dataExtents = int64(be.Uint64(raw[24:]))
		attributeExtents = int64(be.Uint32(raw[76:]))
	}

	format := raw[5]
	used := fs.cleanFork(data, format, size, dataExtents)
	if attributes != nil {
		attributeFormat := raw[83]
		localSize := int64(be.Uint16(attributes))
		fs.cleanFork(attributes, attributeFormat, localSize, attributeExtents)
	}
	fs.rewrite(offset, raw, inode, checksumAt)
	if fs.failed() || fs.isSystemFile(number) {
		return
	}

	records := fs.extentRecords(format, used)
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

// extentRecords returns the extents of a data fork, in their form on disk.
func (fs *xfs) extentRecords(format byte, fork []byte) []byte {
	switch format {
	case xfsExtents:
		return fork
	case xfsBtree:
		level, count := be.Uint16(fork), be.Uint16(fork[2:])
		return fs.appendRecords(nil, level, count, fork[4:], maxTreeDepth)
	}
	return nil
}

// isSystemFile finds the quota and realtime files, whose size says nothing of their content.
func (fs *xfs) isSystemFile(number uint64) bool {
	// These fields of the superblock hold their inode numbers.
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
	valid := int(count) <= room && depthLeft > 0 && len(records) < MaxRanges*xfsExtentSize
	if !fs.check(valid, "XFS extent tree") {
		return nil
	}
	if level == 0 {
		return append(records, body[:int(count)*xfsExtentSize]...)
	}
	pointers := body[room*8:]
	for i := range int(count) {
		child := fs.read(fs.offsetOf(be.Uint64(pointers[8*i:])), fs.blockSize)
		fs.check(string(child[:4]) == "BMA3", "XFS extent tree")
		childLevel, childCount := be.Uint16(child[4:]), be.Uint16(child[6:])
		records = fs.appendRecords(records, childLevel, childCount, child[headerSize:], depthLeft-1)
	}
	return records
}

// decodeExtent unpacks a flag, 54 bits of offset, 52 of block number and 21 of length.
func (fs *xfs) decodeExtent(record []byte) (e extent, written bool) {
	high, low := be.Uint64(record), be.Uint64(record[8:])
	written = high>>63 == 0
	blockInFile := (high >> 9) & (1<<54 - 1)
	block := (high&(1<<9-1))<<43 | low>>21
	blocks := low & (1<<21 - 1)
	return extent{
		inFile:   int64(blockInFile) * fs.blockSize,
		inVolume: fs.offsetOf(block),
		length:   int64(blocks) * fs.blockSize,
	}, written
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
