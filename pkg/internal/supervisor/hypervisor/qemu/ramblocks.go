package qemu

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ramBlock is a piece of a guest's memory: its RAM, its firmware, a ROM or the display's frames.
type ramBlock struct {
	name string
	// used is the part of size that is in use. It can change when the guest restarts.
	used, size uint64
	// address is where the block is in the QEMU process, or 0 while that is not known.
	address uint64
}

// layout is what a direct save needs to know of a QEMU, and what never changes in it.
type layout struct {
	machineType string
	// addresses has the address of each RAM block, by name.
	addresses map[string]uint64
}

// mapping is a range of a process's addresses.
type mapping struct{ start, size uint64 }

// ramBlocks returns the blocks that a migration would send, with their addresses.
func (m *machine) ramBlocks(ctx context.Context) ([]ramBlock, error) {
	type humanText struct {
		Text string `json:"human-readable-text"`
	}
	table, err := query[humanText](ctx, m.monitor, "x-query-ramblock", nil)
	if err != nil {
		return nil, err
	}
	blocks, err := parseRAMBlocks(table.Text)
	if err != nil {
		return nil, err
	}
	if m.layout == nil {
		m.layout, err = m.findLayout(ctx, blocks)
		if err != nil {
			return nil, err
		}
	}
	for i, block := range blocks {
		blocks[i].address = m.layout.addresses[block.name]
		if blocks[i].address == 0 {
			return nil, fmt.Errorf("the RAM block %q is new", block.name)
		}
	}
	return blocks, nil
}

// ramBlockRow matches a name, a page size, an offset, the used size, the size, and in newer
// releases the address.
var ramBlockRow = regexp.MustCompile(
	`^\s*(\S+)\s+4 KiB\s+0x[0-9a-f]+\s+(0x[0-9a-f]+)\s+(0x[0-9a-f]+)(?:\s+(0x[0-9a-f]+)\s+r[ow])?\s*$`)

// parseRAMBlocks reads the table of x-query-ramblock. QEMU does not promise its format, so
// anything unknown is an error.
func parseRAMBlocks(table string) ([]ramBlock, error) {
	heading, rows, _ := strings.Cut(table, "\n")
	const columns = "Block Name PSize Offset Used Total"
	if found := strings.Join(strings.Fields(heading), " "); found != columns && found != columns+" HVA RO" {
		return nil, fmt.Errorf("QEMU lists its RAM blocks under the heading %q", found)
	}
	var blocks []ramBlock
	for row := range strings.Lines(rows) {
		fields := ramBlockRow.FindStringSubmatch(row)
		if fields == nil {
			return nil, fmt.Errorf("QEMU lists the RAM block %q", strings.TrimSpace(row))
		}
		block := ramBlock{name: fields[1], used: hex(fields[2]), size: hex(fields[3]), address: hex(fields[4])}
		if block.used == 0 || block.used > block.size || block.used%pageSize != 0 {
			return nil, fmt.Errorf("the RAM block %q uses %d of %d bytes", block.name, block.used, block.size)
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

// hex returns 0 for text that is no number.
func hex(text string) uint64 {
	number, err := strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 64)
	if err != nil {
		return 0
	}
	return number
}

func (m *machine) findLayout(ctx context.Context, blocks []ramBlock) (*layout, error) {
	type migration struct {
		Blockers []string `json:"blocked-reasons"`
	}
	outlook, err := query[migration](ctx, m.monitor, "query-migrate", nil)
	if err != nil {
		return nil, err
	}
	if len(outlook.Blockers) > 0 {
		// The command for the devices would save them all the same, and leave part of one out.
		return nil, errors.New(outlook.Blockers[0])
	}
	property := struct {
		Path string `json:"path"`
		Name string `json:"property"`
	}{Path: "/machine", Name: "type"}
	class, err := query[string](ctx, m.monitor, "qom-get", property)
	if err != nil {
		return nil, err
	}
	mappings, err := guestMappings(m.process.cmd.Process.Pid)
	if err != nil {
		return nil, err
	}
	addresses, err := locate(blocks, mappings, func() map[string]uint64 { return m.findLandmarks(ctx) })
	if err != nil {
		return nil, err
	}
	return &layout{machineType: strings.TrimSuffix(class, "-machine"), addresses: addresses}, nil
}

// locate pairs each block with its mapping. QEMU 7.2 does not give a block's address, but most
// blocks have a size of their own. For the others, findLandmarks gives an address inside some.
func locate(blocks []ramBlock, mappings []mapping, findLandmarks func() map[string]uint64) (map[string]uint64, error) {
	inside := map[string]uint64{}
	for _, block := range blocks {
		if block.address != 0 {
			inside[block.name] = block.address
		}
	}
	addresses, err := pair(blocks, mappings, inside)
	if err != nil && len(inside) == 0 {
		return pair(blocks, mappings, findLandmarks())
	}
	return addresses, err
}

// pair fails unless just one mapping is possible for each block. inside has an address within some of them.
func pair(blocks []ramBlock, mappings []mapping, inside map[string]uint64) (map[string]uint64, error) {
	addresses := map[string]uint64{}
	for _, block := range blocks {
		var possible []mapping
		for _, candidate := range mappings {
			if candidate.size == block.size && candidate.canBe(block.name, inside) {
				possible = append(possible, candidate)
			}
		}
		if len(possible) != 1 {
			return nil, fmt.Errorf("%d of QEMU's mappings could be the RAM block %q", len(possible), block.name)
		}
		addresses[block.name] = possible[0].start
	}
	if starts := slices.Compact(slices.Sorted(maps.Values(addresses))); len(starts) != len(blocks) {
		return nil, errors.New("two RAM blocks have one mapping")
	}
	return addresses, nil
}

// canBe reports whether the mapping has the known address of the block, and that of no other.
func (m mapping) canBe(block string, inside map[string]uint64) bool {
	for name, address := range inside {
		contains := address >= m.start && address-m.start < m.size
		if contains != (name == block) {
			return false
		}
	}
	return true
}

// landmarks are addresses in a guest at which there is a block that can have a twin in size.
var landmarks = []uint64{
	0,          // RAM on x86, and the firmware on arm64
	0xc0000,    // x86's option ROMs
	0xe0000,    // the end of x86's firmware, as real mode sees it
	0x04000000, // the firmware's variables on arm64
	0x40000000, // RAM on arm64
	0xfffff000, // x86's firmware
}

// hostAddress matches what the monitor's gpa2hva says of a guest's address: its block, and where it is in QEMU.
var hostAddress = regexp.MustCompile(`^Host virtual address for 0x[0-9a-f]+ \((\S+)\) is (0x[0-9a-f]+)\s*$`)

// findLandmarks returns an address in QEMU for each block that the guest has at one of the landmarks.
func (m *machine) findLandmarks(ctx context.Context) map[string]uint64 {
	inside := map[string]uint64{}
	for _, landmark := range landmarks {
		line := struct {
			Command string `json:"command-line"`
		}{Command: fmt.Sprintf("gpa2hva %#x", landmark)}
		// No answer leaves the block unknown, which pair reports.
		answer, _ := query[string](ctx, m.monitor, "human-monitor-command", line)
		if found := hostAddress.FindStringSubmatch(answer); found != nil {
			inside[found[1]] = hex(found[2])
		}
	}
	return inside
}
