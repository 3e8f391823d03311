package savedram

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
)

// Difference is what two memories do not have in common.
type Difference struct {
	// Blocks has, for each RAM block that differs, how many of its pages do.
	Blocks map[string]int
	// Devices names those whose state differs.
	Devices []string
}

// Compare compares every byte of two memories. They must be of the same machine.
func Compare(a, b *Memory) (Difference, error) {
	if a.machineType != b.machineType {
		return Difference{}, fmt.Errorf("the machines are %s and %s", a.machineType, b.machineType)
	}
	if !maps.Equal(a.blockSizes, b.blockSizes) {
		return Difference{}, fmt.Errorf("the RAM blocks are %v and %v", a.blockSizes, b.blockSizes)
	}
	if !slices.Equal(a.deviceNames(), b.deviceNames()) {
		return Difference{}, fmt.Errorf("the devices are %q and %q", a.deviceNames(), b.deviceNames())
	}
	difference, err := CompareImage(a, b)
	if err != nil {
		return Difference{}, err
	}
	for name, content := range a.blocks {
		difference.addPages(name, content, b.blocks[name])
	}
	for i, device := range a.devices {
		if !bytes.Equal(device.state, b.devices[i].state) {
			difference.Devices = append(difference.Devices, device.name)
		}
	}
	return difference, nil
}

// CompareImage compares the main RAM of a memory with a flat image.
func CompareImage(m *Memory, image io.ReaderAt) (Difference, error) {
	size := m.blockSizes[mainBlock]
	if size == 0 {
		return Difference{}, fmt.Errorf("the RAM blocks are only %v", m.blockSizes)
	}
	// The size of a guest's RAM is a multiple of this.
	const chunk = 1 << 20
	ours, theirs := make([]byte, chunk), make([]byte, chunk)
	difference := Difference{Blocks: map[string]int{}}
	for offset := int64(0); offset < size; offset += chunk {
		if _, err := m.ReadAt(ours, offset); err != nil {
			return Difference{}, err
		}
		if _, err := image.ReadAt(theirs, offset); err != nil {
			return Difference{}, err
		}
		difference.addPages(mainBlock, ours, theirs)
	}
	return difference, nil
}

// addPages counts the pages in which two pieces of a block differ.
func (d Difference) addPages(block string, a, b []byte) {
	for start := 0; start < len(a); start += pageSize {
		if !bytes.Equal(a[start:start+pageSize], b[start:start+pageSize]) {
			d.Blocks[block]++
		}
	}
}

func (s stream) deviceNames() (names []string) {
	for _, device := range s.devices {
		names = append(names, device.name)
	}
	return names
}
