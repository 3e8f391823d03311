package savedram

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// The bytes that begin the parts of QEMU's migration stream.
const (
	tagEnd           = 0x00
	tagFirstSection  = 0x01
	tagMiddleSection = 0x02
	tagLastSection   = 0x03
	tagDevice        = 0x04
	tagSubsection    = 0x05
	tagConfiguration = 0x07
	tagCommand       = 0x08
	tagFooter        = 0x7e
)

// The flags in the low bits of a record of RAM.
const (
	flagFilled    = 0x002
	flagBlockList = 0x004
	flagPage      = 0x008
	flagEnd       = 0x010
	flagSameBlock = 0x020
	flagFlush     = 0x200
)

// stream is the content of a state file, which is a migration stream without the pages of the main RAM.
type stream struct {
	machineType string
	// blockSizes has every RAM block. blocks has the content of all but the main one.
	blockSizes map[string]int64
	blocks     map[string][]byte
	devices    []device
}

// device is the saved state of one device.
type device struct {
	name  string
	state []byte
}

// parser reads a stream. After its first error it reads only zeros.
type parser struct {
	stream
	rest []byte
	err  error
	// block is the RAM block of the latest page.
	block string
}

func parseStream(data []byte) (stream, error) {
	rest, hasHeader := bytes.CutPrefix(data, []byte("QEVM\x00\x00\x00\x03"))
	if !hasHeader {
		return stream{}, errors.New("it is no migration stream")
	}
	p := parser{rest: rest}
	for p.err == nil {
		switch tag := p.number(1); tag {
		case tagConfiguration:
			p.machineType = string(p.take(p.number(4)))
		case tagSubsection:
			p.name()
			p.take(8) // its version, and the size of a page
		case tagCommand:
			p.take(2) // which command it is
			p.take(p.number(2))
		case tagFirstSection:
			p.take(4) // its number
			p.name()
			p.take(8) // its instance and version
			p.ramRecords()
		case tagMiddleSection, tagLastSection:
			p.take(4) // its number
			p.ramRecords()
		case tagFooter:
			p.take(4) // the section's number
		case tagDevice:
			p.device()
		case tagEnd:
			if len(p.rest) > 0 {
				p.fail(fmt.Errorf("%d bytes follow its end", len(p.rest)))
			}
			return p.stream, p.err
		default:
			p.fail(fmt.Errorf("it has the unknown tag %#x", tag))
		}
	}
	return stream{}, p.err
}

func (p *parser) ramRecords() {
	for p.err == nil {
		word := p.number(8)
		value, flags := word&^(pageSize-1), word&(pageSize-1)
		switch flags &^ flagSameBlock {
		case flagEnd:
			return
		case flagFlush:
		case flagBlockList:
			p.blockList(value)
		case flagPage, flagFilled:
			p.page(value, flags)
		default:
			p.fail(fmt.Errorf("a record has the flags %#x", flags))
		}
	}
}

func (p *parser) blockList(total int64) {
	// A new QEMU does not have zeros in its ROMs, so a page that was left out must not pass for zeros.
	const neverSaved = 0xa5
	p.blockSizes = map[string]int64{}
	p.blocks = map[string][]byte{}
	for total > 0 && p.err == nil {
		name := p.name()
		size := p.number(8)
		p.blockSizes[name] = size
		if name != mainBlock {
			p.blocks[name] = bytes.Repeat([]byte{neverSaved}, int(size))
		}
		total -= size
	}
}

func (p *parser) page(offset, flags int64) {
	if flags&flagSameBlock == 0 {
		p.block = p.name()
	}
	block := p.blocks[p.block]
	switch {
	case offset >= int64(len(block)):
		p.fail(fmt.Errorf("it has a page at %#x of %q", offset, p.block))
	case flags&flagFilled != 0:
		copy(block[offset:], bytes.Repeat(p.take(1), pageSize))
	default:
		copy(block[offset:], p.take(pageSize))
	}
}

// device reads a device's section. That has no length, so it ends where a footer with its
// number stands before another device or the end of the stream.
func (p *parser) device() {
	footer := slices.Concat([]byte{tagFooter}, p.take(4))
	name := p.name()
	instance := p.number(4)
	length := bytes.Index(p.rest, append(footer, tagDevice))
	if length < 0 {
		length = bytes.LastIndex(p.rest, append(footer, tagEnd))
	}
	if length < 0 {
		p.fail(fmt.Errorf("the section of %s has no end", name))
		return
	}
	p.devices = append(p.devices, device{name: fmt.Sprintf("%s#%d", name, instance), state: p.take(int64(length))})
}

func (p *parser) take(n int64) []byte {
	if n > int64(len(p.rest)) {
		p.fail(io.ErrUnexpectedEOF)
	}
	if p.err != nil {
		return make([]byte, min(n, pageSize))
	}
	taken := p.rest[:n]
	p.rest = p.rest[n:]
	return taken
}

// number reads a big-endian number of width bytes.
func (p *parser) number(width int64) int64 {
	var word [8]byte
	copy(word[8-width:], p.take(width))
	return int64(binary.BigEndian.Uint64(word[:]))
}

// name reads a string that has its length in the byte before it.
func (p *parser) name() string { return string(p.take(p.number(1))) }

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}
