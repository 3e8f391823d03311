// Package savedram reads the memory that a snapshot of a QEMU guest holds, and compares two of them.
// It shares no code with the programs, so that a fault in theirs cannot hide itself.
package savedram

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	pageSize = 4096
	// mainBlock is QEMU's name for the guest's RAM proper.
	mainBlock = "ram"
)

// Record is the part of a bundle.json or a vm.json that names the files of a memory.
type Record struct {
	Memory struct {
		State string
		Pages struct {
			Image  PageFile
			Layers []PageFile
		}
	}
}

// PageFile is an image or a layer.
type PageFile struct{ Data, Index string }

// Memory is all that a snapshot knows of a guest, apart from its disks.
type Memory struct {
	stream
	image *os.File
	// layers has the content of each page that a layer replaces, by its offset.
	layers map[int64][]byte
}

// Open reads the snapshot in dir. The caller closes it.
func Open(dir string) (*Memory, error) {
	text, err := os.ReadFile(filepath.Join(dir, "bundle.json"))
	if err != nil {
		return nil, err
	}
	var record Record
	if err := json.Unmarshal(text, &record); err != nil {
		return nil, err
	}
	state, err := os.ReadFile(filepath.Join(dir, record.Memory.State))
	if err != nil {
		return nil, err
	}
	m := &Memory{layers: map[int64][]byte{}}
	m.stream, err = parseStream(state)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", record.Memory.State, err)
	}
	for _, layer := range record.Memory.Pages.Layers {
		if err := m.addLayer(dir, layer); err != nil {
			return nil, fmt.Errorf("%s: %w", layer.Data, err)
		}
	}
	m.image, err = os.Open(filepath.Join(dir, record.Memory.Pages.Image.Data))
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Close closes the image.
func (m *Memory) Close() error { return m.image.Close() }

// addLayer lays a layer over those before it.
func (m *Memory) addLayer(dir string, layer PageFile) error {
	data, err := os.ReadFile(filepath.Join(dir, layer.Data))
	if err != nil {
		return err
	}
	index, err := os.ReadFile(filepath.Join(dir, layer.Index))
	if err != nil {
		return err
	}
	entries, hasHeader := bytes.CutPrefix(index, []byte("MIRSUMS\x01"))
	if !hasHeader {
		return errors.New("its index has an unknown header")
	}
	for reader := bytes.NewReader(entries); reader.Len() > 0; {
		var entry struct {
			Page, Slot uint32
			Sum        [2]uint64
		}
		if err := binary.Read(reader, binary.LittleEndian, &entry); err != nil {
			return err
		}
		content := make([]byte, pageSize)
		if isZeroPage := entry.Sum == [2]uint64{}; !isZeroPage {
			if _, err := bytes.NewReader(data).ReadAt(content, int64(entry.Slot)*pageSize); err != nil {
				return fmt.Errorf("slot %d: %w", entry.Slot, err)
			}
		}
		m.layers[int64(entry.Page)*pageSize] = content
	}
	return nil
}

// ReadAt reads whole pages of the main RAM. It takes the image as QEMU does, with no regard to its index.
func (m *Memory) ReadAt(pages []byte, offset int64) (int, error) {
	n, err := m.image.ReadAt(pages, offset)
	for start := 0; start < n; start += pageSize {
		copy(pages[start:], m.layers[offset+int64(start)])
	}
	return n, err
}
