package diskmap

import "bytes"

const (
	// MinSwapSize is the size of the smallest swap area that mkswap makes.
	MinSwapSize = 40 << 10
	// MaxSwapPage is the largest page that a guest's kernel may use.
	MaxSwapPage = 64 << 10

	// swapMagic ends the first page of a swap area. A hibernation appends the other.
	swapMagic, hibernatedMagic = "SWAPSPACE2", "S1SUSPEND\x00"
	// The header's fields are a version, two counts, a UUID and a label.
	swapFieldsAt, swapFieldsSize = 1024, 44
	swapVersion                  = "\x01\x00\x00\x00"
	swapBadPagesAt               = 1536
)

// SwapHeader returns the first page of a swap area, given at least that much of its
// start. It returns nil for anything else.
func SwapHeader(start []byte) []byte {
	if len(start) < 4<<10 || !bytes.HasPrefix(start[swapFieldsAt:], []byte(swapVersion)) {
		return nil
	}
	for page := 4 << 10; page <= min(MaxSwapPage, len(start)); page *= 4 {
		end := string(start[page-len(swapMagic) : page])
		if end == swapMagic || end == hibernatedMagic {
			return start[:page]
		}
	}
	return nil
}

// swapPageSize returns the page size of the swap area at an offset, or 0 if there is none.
func (s *scanner) swapPageSize(offset int64) int64 {
	if !s.has(offset+swapFieldsAt, swapVersion) {
		return 0
	}
	return int64(len(SwapHeader(s.read(offset, min(MaxSwapPage, s.size-offset)))))
}

// keepSwapHeader keeps what swapon needs. The rest is memory of the guest's programs.
func (s *scanner) keepSwapHeader(offset int64) {
	page := s.swapPageSize(offset)
	badPages := int64(le.Uint32(s.read(offset+swapFieldsAt+8, 4)))
	s.keep(offset+swapFieldsAt, swapFieldsSize)
	s.keep(offset+swapBadPagesAt, min(4*badPages, page-swapBadPagesAt))
	magicSize := int64(len(swapMagic))
	if s.has(offset+page-magicSize, hibernatedMagic) {
		// Keep the original magic too, which lies before this one. The guest then finds no
		// memory to resume, and boots.
		magicSize *= 2
	}
	s.keep(offset+page-magicSize, magicSize)
}
