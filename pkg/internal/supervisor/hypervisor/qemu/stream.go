package qemu

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// The migration stream, as migration/savevm.c and migration/ram.c write it from
// QEMU 7.2 to 10 when no capability is set: a header, the machine's type, RAM in
// a first, any number of middle and a last section, and then the devices.
const (
	streamMagic   = 0x5145564d // "QEVM"
	streamVersion = 3

	tagFirstSection  = 0x01
	tagMiddleSection = 0x02
	tagLastSection   = 0x03
	tagFullSection   = 0x04
	tagSubsection    = 0x05
	tagConfiguration = 0x07
	tagCommand       = 0x08
	tagFooter        = 0x7e

	// commandSwitchover, since QEMU 9.2, comes before the last section.
	commandSwitchover = 11

	pageBitsSubsection = "configuration/target-page-bits"

	ramSection = "ram"
	ramVersion = 4
	pageBits   = 12
	pageSize   = 1 << pageBits

	// A record of RAM begins with an offset whose low bits are these flags.
	flagZeroPage  = 0x002
	flagBlockList = 0x004
	flagPage      = 0x008
	flagEnd       = 0x010
	flagSameBlock = 0x020
	flagFlush     = 0x200 // QEMU 8.1 and 8.2 send it even with one channel
)

// pageFunc takes a page of the main RAM, which is valid only during the call.
type pageFunc = func(offset int64, page []byte) error

// split reads a migration stream. The pages of the main RAM go to put. All else goes to
// state unchanged, and is itself a stream that QEMU loads. Anything unknown is an error,
// since a misread stream would be a guest with damaged memory.
func split(stream io.Reader, state io.Writer, put pageFunc, ramSize int64) error {
	s := newSplitter(stream, state, ramSize)
	s.put = put
	s.header()
	s.ramSections(s.ramHeader())
	// The rest is the state of the devices.
	return s.keepRest()
}

// join is the reverse of split. It writes state to stream, with the pages that patches
// gives, which QEMU then loads over the image that it has mapped.
func join(stream io.Writer, state io.Reader, patches func(pageFunc) error, ramSize int64) error {
	s := newSplitter(state, stream, ramSize)
	s.header()
	s.ramHeader()
	s.keep()
	if s.err != nil {
		return s.err
	}
	// The next page of state names its block, as the first page of any stream does.
	records := streamWriter{out: s.out}
	err := patches(func(offset int64, page []byte) error { return records.page(mainRAM, offset, page) })
	if err != nil {
		return err
	}
	return s.keepRest()
}

// splitter parses the stream. What it reads waits in held, until keep copies it to out or
// drop discards it. It remembers its first error, after which it reads only zeros.
type splitter struct {
	in      *bufio.Reader
	out     *bufio.Writer
	put     pageFunc
	ramSize int64
	// held is what has been read but neither kept nor dropped yet.
	held []byte
	err  error

	// blockSizes has the size of each RAM block, by name.
	blockSizes map[string]uint64
	// block is the RAM block that the latest page belongs to.
	block string
}

func newSplitter(in io.Reader, out io.Writer, ramSize int64) *splitter {
	const bufferSize = 128 << 10
	return &splitter{
		in:      bufio.NewReaderSize(in, bufferSize),
		out:     bufio.NewWriterSize(out, bufferSize),
		ramSize: ramSize,
	}
}

func (s *splitter) header() {
	s.expect("magic number", s.number(4), streamMagic)
	s.expect("version", s.number(4), streamVersion)
	s.expect("section", s.number(1), tagConfiguration)
	length := s.number(4)
	if length > pageSize {
		s.refuse("a machine type of %d bytes", length)
		return
	}
	s.read(int(length))
	if next, _ := s.in.Peek(1); len(next) == 1 && next[0] == tagSubsection {
		s.read(1)
		if name := s.name(); name != pageBitsSubsection {
			s.refuse("the subsection %q", name)
		}
		s.expect("subsection version", s.number(4), 1)
		s.expect("page size", s.number(4), pageBits)
	}
}

// ramHeader reads what comes before the first page, and returns the number of RAM's sections.
func (s *splitter) ramHeader() (id uint64) {
	s.expect("section", s.number(1), tagFirstSection)
	id = s.number(4)
	if name := s.name(); name != ramSection {
		s.refuse("the section %q", name)
	}
	s.expect("instance", s.number(4), 0)
	s.expect("RAM version", s.number(4), ramVersion)
	s.blockList()
	return id
}

func (s *splitter) ramSections(id uint64) {
	s.records(id)
	for s.err == nil {
		switch tag := s.number(1); tag {
		case tagCommand:
			s.expect("command", s.number(2), commandSwitchover)
			s.expect("command length", s.number(2), 0)
			s.keep()
		case tagMiddleSection, tagLastSection:
			s.expect("section number", s.number(4), id)
			s.records(id)
			if tag == tagLastSection {
				return
			}
		default:
			s.refuse("the section %#x", tag)
		}
	}
}

// blockList reads the first record of RAM, which has the name and size of each block.
func (s *splitter) blockList() {
	left, flags := s.recordHeader()
	s.expect("first record", flags, flagBlockList)
	s.blockSizes = map[string]uint64{}
	for left > 0 && s.err == nil {
		name := s.name()
		size := s.number(8)
		if _, repeated := s.blockSizes[name]; repeated || size > left {
			s.refuse("the RAM block %q of %d bytes", name, size)
		}
		s.blockSizes[name] = size
		left -= size
	}
	s.expect("size of RAM", s.blockSizes[mainRAM], uint64(s.ramSize))
}

// recordHeader reads the word that begins a record of RAM. Its value is the offset of a
// page, or for the list of blocks their total size.
func (s *splitter) recordHeader() (value, flags uint64) {
	word := s.number(8)
	flags = word % pageSize
	return word - flags, flags
}

// records reads the body and the footer of a section.
func (s *splitter) records(section uint64) {
	for {
		s.keep()
		if s.err != nil {
			return
		}
		offset, flags := s.recordHeader()
		switch flags {
		case flagEnd:
			s.expect("footer", s.number(1), tagFooter)
			s.expect("section number", s.number(4), section)
			return
		case flagFlush:
		case flagPage, flagZeroPage:
			s.block = s.name()
			s.page(offset, flags == flagZeroPage)
		case flagPage | flagSameBlock, flagZeroPage | flagSameBlock:
			s.page(offset, flags&flagZeroPage != 0)
		default:
			s.refuse("a RAM record with the flags %#x", flags)
		}
	}
}

// page passes a page of the main RAM to put, and drops its record. The record of any
// other block stays in the stream. It still names the right block there, because QEMU
// spells the name out at each change of block.
func (s *splitter) page(offset uint64, zero bool) {
	if offset >= s.blockSizes[s.block] {
		s.refuse("a page at %#x, outside the RAM block %q", offset, s.block)
	}
	if zero {
		s.expect("filler", s.number(1), 0)
	}
	switch {
	case s.err != nil:
	case s.block != mainRAM:
		if !zero {
			s.read(pageSize)
		}
	case zero:
		s.drop()
		s.err = s.put(int64(offset), zeroPage[:])
	default:
		page := s.read(pageSize)
		if s.err == nil {
			s.err = s.put(int64(offset), page)
		}
		s.drop()
	}
}

// read returns the next n bytes, which stay valid until the next call.
func (s *splitter) read(n int) []byte {
	start := len(s.held)
	s.held = append(s.held, make([]byte, n)...)
	if s.err == nil {
		s.err = readFull(s.in, s.held[start:])
	}
	return s.held[start:]
}

// number reads a big-endian number of width bytes.
func (s *splitter) number(width int) uint64 {
	var word [8]byte
	copy(word[8-width:], s.read(width))
	return binary.BigEndian.Uint64(word[:])
}

// name reads a string that has its length in the byte before it.
func (s *splitter) name() string {
	length := int(s.number(1))
	return string(s.read(length))
}

// keep copies what has been read to the state.
func (s *splitter) keep() {
	if s.err == nil && len(s.held) > 0 {
		_, s.err = s.out.Write(s.held)
	}
	s.drop()
}

// keepRest copies all that is left, unread.
func (s *splitter) keepRest() error {
	s.keep()
	if s.err != nil {
		return s.err
	}
	if _, err := io.Copy(s.out, s.in); err != nil {
		return err
	}
	return s.out.Flush()
}

func (s *splitter) drop() { s.held = s.held[:0] }

func (s *splitter) expect(what string, got, want uint64) {
	if got != want {
		s.refuse("the %s %#x in place of %#x", what, got, want)
	}
}

func (s *splitter) refuse(format string, args ...any) {
	if s.err == nil {
		s.err = errdefs.New(api.CodeUnsupported,
			"this QEMU saves memory in a way that Mirage does not know: it sent %s",
			fmt.Sprintf(format, args...)).
			WithHint("Use QEMU 7.2 to 10, or a newer Mirage. Snapshots of a stopped VM still work.")
	}
}

// readFull is io.ReadFull for a stream that must not end here, even before the first byte.
func readFull(from io.Reader, into []byte) error {
	_, err := io.ReadFull(from, into)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}
