package qemu

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

const (
	oldBlockTable = `              Block Name    PSize              Offset               Used              Total
                     ram    4 KiB  0x0000000000000000 0x0000000020000000 0x0000000020000000
    /rom@etc/acpi/tables    4 KiB  0x00000000204c0000 0x0000000000020000 0x0000000000200000
`
	newBlockTable = `   Block Name    PSize   Offset   Used   Total    HVA  RO
          ram    4 KiB  0x0000000000000000 0x0000000020000000 0x0000000020000000 0x00007f0000000000  rw
`
)

func TestTheTableOfRAMBlocksIsReadOrRefused(t *testing.T) {
	for table, want := range map[string][]ramBlock{
		oldBlockTable: {
			{name: "ram", used: 512 << 20, size: 512 << 20},
			{name: "/rom@etc/acpi/tables", used: 128 << 10, size: 2 << 20},
		},
		newBlockTable: {{name: "ram", used: 512 << 20, size: 512 << 20, address: 0x7f0000000000}},
	} {
		if got, err := parseRAMBlocks(table); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	for name, change := range map[string][2]string{
		"columns in another order": {"Used              Total", "Total Used"},
		"huge pages":               {"4 KiB", "2 MiB"},
		"a block with no name":     {"  ram  ", "       "},
		"more used than there is":  {"0x0000000000020000", "0x0000000000400000"},
		"part of a page":           {"0x0000000000020000", "0x0000000000020001"},
	} {
		if _, err := parseRAMBlocks(strings.Replace(oldBlockTable, change[0], change[1], 1)); err == nil {
			t.Errorf("%s: it was accepted", name)
		}
	}
}

func TestABlockIsLocatedOnlyWhereThereIsNoDoubt(t *testing.T) {
	mappings := []mapping{{0x10000, 0x8000}, {0x20000, 0x2000}, {0x30000, 0x2000}}
	twins := []ramBlock{{name: "ram", size: 0x8000}, {name: "a", size: 0x2000}, {name: "b", size: 0x2000}}
	located := map[string]uint64{"ram": 0x10000, "a": 0x30000, "b": 0x20000}
	for name, c := range map[string]struct {
		blocks          []ramBlock
		landmarks, want map[string]uint64
	}{
		"a size of its own":    {blocks: twins[:1], want: map[string]uint64{"ram": 0x10000}},
		"twins":                {blocks: twins},
		"a landmark in a twin": {blocks: twins, landmarks: map[string]uint64{"a": 0x31000}, want: located},
		"a landmark elsewhere": {blocks: twins, landmarks: map[string]uint64{"a": 0x32000}},
		"no such size":         {blocks: []ramBlock{{name: "ram", size: 0x4000}}},
		"one mapping for two":  {blocks: []ramBlock{twins[0], {name: "c", size: 0x8000}}},
		"its address is given": {
			blocks: []ramBlock{{name: "a", size: 0x2000, address: 0x30000}},
			want:   map[string]uint64{"a": 0x30000},
		},
		"its address is in another process": {blocks: []ramBlock{{name: "ram", size: 0x8000, address: 0x90000}}},
	} {
		got, err := locate(c.blocks, mappings, func() map[string]uint64 { return c.landmarks })
		if !maps.Equal(got, c.want) || (err == nil) != (c.want != nil) {
			t.Errorf("%s: got %x, %v; want %x", name, got, err, c.want)
		}
	}
}

const testSmaps = `7f00-9f00 rw-p 00000000 00:00 0
Size:  8 kB
VmFlags: rd wr mr mw me dc ac hg
a000-b000 rw-p 00000000 08:01 12 /home/a dc-b
VmFlags: rd wr mr mw me ac
c000-d000 rw-s 00000000 08:01 13 /dev/shm/ram
VmFlags: rd wr sh mr mw me dc
`

func TestOnlyPrivateMappingsThatAChildWouldLackCanBeRAM(t *testing.T) {
	if got, want := parseGuestMappings(testSmaps), []mapping{{0x7f00, 0x2000}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

// FuzzLocate checks that whatever QEMU and the kernel say, a block lies in a mapping of its size.
func FuzzLocate(f *testing.F) {
	f.Add(oldBlockTable, testSmaps)
	f.Add(newBlockTable, "7f0000000000-7f0020000000 rw-p\nVmFlags: dc\n")
	f.Fuzz(func(t *testing.T, table, smaps string) {
		blocks, _ := parseRAMBlocks(table)
		mappings := parseGuestMappings(smaps)
		addresses, err := locate(blocks, mappings, func() map[string]uint64 { return nil })
		if err != nil {
			return
		}
		for _, block := range blocks {
			if block.used > block.size || !slices.Contains(mappings, mapping{addresses[block.name], block.size}) {
				t.Errorf("%+v is at %x", block, addresses[block.name])
			}
		}
	})
}
