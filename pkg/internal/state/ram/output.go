package ram

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// output is the image or the layer that a save writes.
type output struct {
	dir     string
	names   vm.PageFile
	data    *os.File
	isImage bool
	// isListed says which pages it has.
	isListed []bool

	// slotsMu guards slots and slotCount, which only a layer uses.
	slotsMu   sync.Mutex
	slots     map[uint32]uint32
	slotCount uint32

	// written counts pages, each time that they are written.
	written atomic.Int64
}

func createOutput(dir string, pages int, isImage bool) (*output, error) {
	id := vm.NewID()
	o := &output{
		dir:      dir,
		names:    vm.PageFile{Data: id + ".pages", Index: id + ".sums"},
		isImage:  isImage,
		isListed: make([]bool, pages),
		slots:    map[uint32]uint32{},
	}
	if isImage {
		o.names.Data = id + ".ram"
	}
	var err error
	o.data, err = createNew(filepath.Join(dir, o.names.Data))
	if err != nil {
		return nil, err
	}
	if isImage {
		if err := o.data.Truncate(int64(pages) * PageSize); err != nil {
			o.discard()
			return nil, err
		}
	}
	return o, nil
}

// write stores pages, whose content lies one after another in data.
func (o *output) write(pages []uint32, data []byte) error {
	slots := o.slotsOf(pages)
	for start := 0; start < len(slots); {
		end := start + 1
		for end < len(slots) && slots[end] == slots[end-1]+1 {
			end++
		}
		if _, err := o.data.WriteAt(data[start*PageSize:end*PageSize], int64(slots[start])*PageSize); err != nil {
			return err
		}
		start = end
	}
	o.written.Add(int64(len(pages)))
	return nil
}

// slotsOf returns where pages belong. A page that is written again keeps its slot.
func (o *output) slotsOf(pages []uint32) []uint32 {
	if o.isImage {
		return pages
	}
	o.slotsMu.Lock()
	defer o.slotsMu.Unlock()
	slots := make([]uint32, len(pages))
	for i, page := range pages {
		slot, hasSlot := o.slots[page]
		if !hasSlot {
			slot = o.slotCount
			o.slots[page] = slot
			o.slotCount++
		}
		slots[i] = slot
	}
	return slots
}

// finish closes the file and writes its index. sums has the checksum of every page of the RAM.
func (o *output) finish(sums []sum) (file vm.PageFile, err error) {
	file = o.names
	info, statErr := o.data.Stat()
	if err := errors.Join(statErr, o.data.Close()); err != nil {
		return file, err
	}
	file.Size = info.Size()
	file.Sealed, err = seal(o.data.Name())
	if err != nil {
		return file, err
	}
	index, err := createIndex(filepath.Join(o.dir, file.Index))
	if err != nil {
		return file, err
	}
	for page, isListed := range o.isListed {
		e := entry{page: uint32(page), sum: sums[page]}
		switch {
		case !isListed, o.isImage && e.sum.isZero():
			continue
		case o.isImage:
			e.slot = e.page
		case !e.sum.isZero():
			e.slot = o.slots[e.page]
		}
		index.add(e)
	}
	err = index.finish(&file)
	return file, err
}

func (o *output) discard() {
	_ = o.data.Close()
	removeFile(o.dir, o.names)
}

func removeFile(dir string, file vm.PageFile) {
	_ = os.Remove(filepath.Join(dir, file.Data))
	_ = os.Remove(filepath.Join(dir, file.Index))
}
