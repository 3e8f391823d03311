package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// processMemory reads a guest's memory out of the QEMU process. That takes the right to trace QEMU,
// which its parent has unless the host forbids all tracing.
type processMemory struct {
	pid         int
	pagemap     *os.File
	machineType string
	blocks      []ramBlock
	mainBlock   ramBlock
}

// openMemory fails on a host, or with a QEMU, that allows no direct save. The caller holds storageMu.
func (m *machine) openMemory(ctx context.Context, to hypervisor.SaveTarget) (*processMemory, error) {
	if to.NoDirectRead {
		return nil, errors.New("the setting direct_save is off")
	}
	if os.Getpagesize() != pageSize {
		return nil, fmt.Errorf("the host's pages have %d bytes", os.Getpagesize())
	}
	blocks, err := m.ramBlocks(ctx)
	if err != nil {
		return nil, err
	}
	main := slices.IndexFunc(blocks, func(block ramBlock) bool { return block.name == mainRAM })
	if main < 0 || blocks[main].used != uint64(m.ramSize()) {
		return nil, errors.New("QEMU does not list the guest's RAM")
	}
	memory := &processMemory{
		pid:         m.process.cmd.Process.Pid,
		machineType: m.layout.machineType,
		blocks:      blocks,
		mainBlock:   blocks[main],
	}
	memory.pagemap, err = os.Open(fmt.Sprintf("/proc/%d/pagemap", memory.pid))
	if err != nil {
		return nil, err
	}
	if err := memory.checkPagemap(); err != nil {
		memory.close()
		return nil, err
	}
	return memory, nil
}

// checkPagemap makes sure that the kernel's answers mean something. One that reported no page as
// written would give a save that looks whole and is not.
func (p *processMemory) checkPagemap() error {
	// QEMU has written the tables that it makes for the firmware, after a restore too.
	for _, block := range p.blocks {
		if block.name == mainRAM {
			continue
		}
		var written [1]bool
		if err := p.of(block).Written(0, written[:]); err != nil {
			return err
		}
		if written[0] {
			return p.of(block).Read(0, make([]byte, pageSize))
		}
	}
	return errors.New("the kernel does not tell which pages have been written")
}

func (p *processMemory) close() { _ = p.pagemap.Close() }

func (p *processMemory) main() blockReader { return p.of(p.mainBlock) }

func (p *processMemory) of(block ramBlock) blockReader {
	return blockReader{process: p, address: block.address}
}

// blockReader is one block as a ram.Source.
type blockReader struct {
	process *processMemory
	address uint64
}

func (b blockReader) Read(offset int64, data []byte) error {
	return readProcess(b.process.pid, b.address+uint64(offset), data)
}

// The bits of an entry of /proc/PID/pagemap, which has one for each page.
const (
	pagemapEntrySize = 8

	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
)

// Written relies on guest RAM being private. A page is absent, or the mapped file's own, until
// something writes it. That gives the process a copy, whether a processor or a device wrote.
func (b blockReader) Written(offset int64, pages []bool) error {
	entries := make([]byte, len(pages)*pagemapEntrySize)
	first := (int64(b.address) + offset) / pageSize
	if _, err := b.process.pagemap.ReadAt(entries, first*pagemapEntrySize); err != nil {
		return err
	}
	for i := range pages {
		entry := binary.NativeEndian.Uint64(entries[i*pagemapEntrySize:])
		if entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0 {
			pages[i] = true
		}
	}
	return nil
}

// guestMappings lists the mappings of a QEMU process that can be RAM blocks.
func guestMappings(pid int) ([]mapping, error) {
	smaps, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	if err != nil {
		return nil, err
	}
	return parseGuestMappings(string(smaps)), nil
}

// parseGuestMappings picks the private mappings that a child would not inherit. QEMU asks for that
// on each RAM block.
func parseGuestMappings(smaps string) (mappings []mapping) {
	var current mapping
	for line := range strings.Lines(smaps) {
		key, value, _ := strings.Cut(line, " ")
		if start, end, isRange := strings.Cut(key, "-"); isRange {
			current = mapping{start: hex(start), size: hex(end) - hex(start)}
		}
		if key != "VmFlags:" {
			continue
		}
		flags := strings.Fields(value)
		const doNotCopy, shared = "dc", "sh"
		if slices.Contains(flags, doNotCopy) && !slices.Contains(flags, shared) {
			mappings = append(mappings, current)
		}
	}
	return mappings
}
