package qemu

import (
	"bufio"
	"bytes"
	"encoding/binary"
)

var zeroPage [pageSize]byte

// streamWriter writes the parts of a migration stream that come before the devices. Its
// bufio.Writer keeps the first error.
type streamWriter struct {
	out *bufio.Writer
	// block is the RAM block of the latest page.
	block string
}

// ramSectionID is the number that QEMU itself gives RAM's sections. No device's section has it.
const ramSectionID = 2

// header writes all that comes before the first page.
func (w *streamWriter) header(machineType string, blocks []ramBlock) {
	w.number(4, streamMagic)
	w.number(4, streamVersion)

	w.number(1, tagConfiguration)
	w.number(4, uint64(len(machineType)))
	_, _ = w.out.WriteString(machineType)
	w.number(1, tagSubsection)
	w.name(pageBitsSubsection)
	w.number(4, 1) // its version
	w.number(4, pageBits)

	w.number(1, tagFirstSection)
	w.number(4, ramSectionID)
	w.name(ramSection)
	w.number(4, 0) // its instance
	w.number(4, ramVersion)

	var total uint64
	for _, block := range blocks {
		total += block.used
	}
	w.number(8, total|flagBlockList)
	for _, block := range blocks {
		w.name(block.name)
		w.number(8, block.used)
	}
	w.endSection()

	w.number(1, tagLastSection)
	w.number(4, ramSectionID)
}

func (w *streamWriter) page(block string, offset int64, content []byte) error {
	var flags uint64 = flagPage
	if bytes.Equal(content, zeroPage[:]) {
		flags = flagZeroPage
		content = content[:1] // the byte to fill it with
	}
	if block == w.block {
		w.number(8, uint64(offset)|flags|flagSameBlock)
	} else {
		w.number(8, uint64(offset)|flags)
		w.name(block)
		w.block = block
	}
	_, err := w.out.Write(content)
	return err
}

func (w *streamWriter) endSection() {
	w.number(8, flagEnd)
	w.number(1, tagFooter)
	w.number(4, ramSectionID)
}

// number writes a big-endian number of width bytes.
func (w *streamWriter) number(width int, value uint64) {
	word := binary.BigEndian.AppendUint64(w.out.AvailableBuffer(), value)
	_, _ = w.out.Write(word[8-width:])
}

// name writes a string with its length in the byte before it.
func (w *streamWriter) name(text string) {
	w.number(1, uint64(len(text)))
	_, _ = w.out.WriteString(text)
}
