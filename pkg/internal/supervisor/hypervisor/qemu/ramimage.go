package qemu

import (
	"bytes"
	"io"
)

// maxRun is the most bytes of neighbouring pages that are gathered for one write.
const maxRun = 64 * pageSize

// ramImage writes pages to a sparse file, a run of neighbours at a time.
type ramImage struct {
	file io.WriterAt
	size int64
	// filled has a bit for each page that is no longer a hole.
	filled []byte
	// run waits to be written at runOffset.
	run       []byte
	runOffset int64
}

func newRAMImage(file io.WriterAt, size int64) *ramImage {
	return &ramImage{
		file:   file,
		size:   size,
		filled: make([]byte, size/pageSize/8+1),
		run:    make([]byte, 0, maxRun),
	}
}

// fill takes the content of the page at offset from source.
func (r *ramImage) fill(offset int64, source io.Reader) error {
	if offset != r.runOffset+int64(len(r.run)) || len(r.run) == maxRun {
		if err := r.flush(); err != nil {
			return err
		}
		r.runOffset = offset
	}
	page := offset / pageSize
	r.filled[page/8] |= 1 << (page % 8)
	r.run = r.run[:len(r.run)+pageSize]
	return readFull(source, r.run[len(r.run)-pageSize:])
}

// clear zeroes a page. Only a page that QEMU sends twice needs a write.
func (r *ramImage) clear(offset int64) error {
	page := offset / pageSize
	isHole := r.filled[page/8]&(1<<(page%8)) == 0
	if isHole {
		return nil
	}
	return r.fill(offset, bytes.NewReader(make([]byte, pageSize)))
}

func (r *ramImage) flush() error {
	_, err := r.file.WriteAt(r.run, r.runOffset)
	r.run = r.run[:0]
	return err
}
