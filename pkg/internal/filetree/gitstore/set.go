package gitstore

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// Set is some of a store's objects. A packed one costs a byte, and not its id.
type Set struct {
	store *Store
	// packed is indexed by the number of a pack, and then by position.
	packed [][]bool
	loose  map[gitobject.ID]struct{}
	count  int
}

// NewSet returns an empty set.
func (s *Store) NewSet() *Set {
	set := &Set{store: s, loose: map[gitobject.ID]struct{}{}}
	for _, pack := range s.packs {
		set.packed = append(set.packed, make([]bool, pack.count))
	}
	return set
}

// Len returns the number of objects.
func (s *Set) Len() int { return s.count }

// Has reports whether an object has been added.
func (s *Set) Has(id gitobject.ID) bool {
	if number, position, ok := s.store.findPacked(id); ok {
		return s.packed[number][position]
	}
	_, ok := s.loose[id]
	return ok
}

// Add adds an object. It returns false if the store lacks it.
func (s *Set) Add(id gitobject.ID) bool {
	if s.Has(id) {
		return true
	}
	if number, position, ok := s.store.findPacked(id); ok {
		s.packed[number][position] = true
	} else if _, _, ok := s.store.findLoose(id); ok {
		s.loose[id] = struct{}{}
	} else {
		return false
	}
	s.count++
	return true
}

// StoredSize returns the bytes that an object takes on the disk.
func (s *Store) StoredSize(id gitobject.ID) int64 {
	number, position, isPacked := s.findPacked(id)
	if !isPacked {
		_, size, _ := s.findLoose(id)
		return size
	}
	offset := s.packs[number].offset(position)
	_, end, _ := s.packs[number].locate(offset)
	return end - offset
}

// AddTo writes the objects to a pack, which then needs no other. It fails if one is damaged.
func (s *Set) AddTo(out *Writer) error {
	for number, pack := range s.store.packs {
		if !slices.Contains(s.packed[number], true) {
			continue
		}
		for _, position := range pack.inOrder() {
			if !s.packed[number][position] {
				continue
			}
			if err := s.copyEntry(out, number, int(position)); err != nil {
				return fmt.Errorf("cannot copy from %s: %w", pack.name, err)
			}
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(s.loose), gitobject.ID.Compare) {
		if err := s.copyWhole(out, id); err != nil {
			return fmt.Errorf("cannot copy the object %s: %w", id, err)
		}
	}
	return nil
}

// copyEntry copies an entry's compressed bytes, unless it is a delta whose base stays behind.
func (s *Set) copyEntry(out *Writer, number, position int) error {
	pack := s.store.packs[number]
	id := gitobject.NewID(pack.idBytes(position))
	entry, err := s.store.seek(pack, pack.offset(position))
	if err != nil {
		return err
	}
	header := encodeHeader(entry.kind, entry.size)
	if entry.isDelta() {
		base, _, ok := pack.locate(entry.base)
		// A base from another pack could in turn be a delta of this object.
		if !ok || !s.packed[number][base] {
			return s.copyWhole(out, id)
		}
		header = append(encodeHeader(deltaByID, entry.size), pack.idBytes(base)...)
	}
	_, end, _ := pack.locate(pack.offset(position))
	sum := crc32.NewIEEE()
	sum.Write(entry.header)
	data := io.TeeReader(s.store.inflater.input, sum)
	if err := out.addCompressed(id, header, end-entry.data, data); err != nil {
		return err
	}
	if sum.Sum32() != pack.checksum(position) {
		return errBadPack
	}
	return nil
}

var errWrongContent = errors.New("it is damaged")

func (s *Set) copyWhole(out *Writer, id gitobject.ID) error {
	return s.store.Stream(id, func(kind gitobject.Type, size int64, content io.Reader) error {
		sum := s.store.format.NewObjectHash(kind, size)
		if err := out.Add(id, kind, size, io.TeeReader(content, sum)); err != nil {
			return err
		}
		if gitobject.NewID(sum.Sum(nil)) != id {
			return errWrongContent
		}
		return nil
	})
}
