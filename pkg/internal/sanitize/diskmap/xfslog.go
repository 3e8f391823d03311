package diskmap

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// keepXFSLog drops the content of a clean log, which has old inodes and folders.
//
// XFS refuses a log of zeros. It finds the log's end by the cycle number with which
// each sector begins, and expects the record of an unmount there. So those are kept.
func keepXFSLog(s *scanner, log byterange.Range) {
	const (
		headerMagic = 0xfeedbabe
		sequenceAt  = 16
		// Between these, a record's header has the first bytes of each of its sectors.
		copiesAt, copiesEnd, headerEnd = 44, 300, 324
		readSize                       = 1 << 20
	)
	if !s.checkBounds(log.Start, log.Len()) {
		return
	}
	// last is the header with the highest sequence number so far.
	var last []byte
	var lastAt int64
	at := log.Start
	written := true
	for at < log.End && written && !s.failed() {
		for sector := range slices.Chunk(s.read(at, min(readSize, log.End-at)), SectorSize) {
			switch be.Uint32(sector) {
			case 0:
				written = false // The first cycle has not come this far.
			case headerMagic:
				s.keep(at, copiesAt)
				s.keep(at+copiesEnd, headerEnd-copiesEnd)
				if last == nil || be.Uint64(sector[sequenceAt:]) > be.Uint64(last[sequenceAt:]) {
					last = sector
					lastAt = at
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
	inRing := func(distance int64) int64 {
		return log.Start + (headerAt-log.Start+distance)%log.Len()
	}
	bufferSize := int64(be.Uint32(header[320:]))
	bodySize := int64(be.Uint32(header[12:]))
	headers := max(divideUp(bufferSize, bytesPerHeader), 1) * SectorSize
	length := headers + bodySize
	operations := be.Uint32(header[40:])
	if operations != 1 || length > log.Len() || s.read(inRing(headers)+flagsAt, 1)[0]&unmountFlag == 0 {
		s.fail("its XFS log has not been replayed")
		return
	}
	for distance := int64(0); distance < length; distance += SectorSize {
		s.keep(inRing(distance), SectorSize)
	}
}
