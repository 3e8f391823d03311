package diskmap

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// keepXFSLog drops the content of a clean log, which has old inodes and folders.
//
// XFS refuses a log of zeros. It finds the log's end by the count of passes with which
// each sector begins, and wants the record of an unmount there. So those are kept.
func keepXFSLog(s *scanner, log byterange.Range) {
	const (
		headerMagic = 0xfeedbabe
		// Between these, a record's header has the first bytes of each of its sectors.
		copiesAt, copiesEnd, headerEnd = 44, 300, 324
		readSize                       = 1 << 20
	)
	if !s.checkBounds(log.Start, log.Len()) {
		return
	}
	var last []byte
	var lastAt int64
	for at, written := log.Start, true; at < log.End && written && !s.failed(); {
		for sector := range slices.Chunk(s.read(at, min(readSize, log.End-at)), SectorSize) {
			switch be.Uint32(sector) {
			case 0:
				written = false // The first pass has not come this far.
			case headerMagic:
				s.keep(at, copiesAt)
				s.keep(at+copiesEnd, headerEnd-copiesEnd)
				if last == nil || be.Uint64(sector[16:]) > be.Uint64(last[16:]) {
					last, lastAt = sector, at
				}
			default:
				s.keep(at, 4)
			}
			at += SectorSize
		}
	}
	if s.check(last != nil, "XFS log") {
		keepXFSUnmount(s, log, last, lastAt)
	}
}

// keepXFSUnmount keeps the whole record with a header, which has to be that of an unmount.
func keepXFSUnmount(s *scanner, log byterange.Range, header []byte, headerAt int64) {
	const bytesPerHeader, flagsAt, unmountFlag = 32 << 10, 9, 0x20
	inRing := func(distance int64) int64 { return log.Start + (headerAt-log.Start+distance)%log.Len() }
	headers := max(divideUp(int64(be.Uint32(header[320:])), bytesPerHeader), 1) * SectorSize
	length := headers + int64(be.Uint32(header[12:]))
	operations := be.Uint32(header[40:])
	if operations != 1 || length > log.Len() || s.read(inRing(headers)+flagsAt, 1)[0]&unmountFlag == 0 {
		s.fail("its XFS log has not been replayed")
		return
	}
	for distance := int64(0); distance < length; distance += SectorSize {
		s.keep(inRing(distance), SectorSize)
	}
}
