package diskmap

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// Layout is how a disk is divided. What is in neither field is free.
type Layout struct {
	// Tables are the partition tables and LVM's metadata.
	Tables  byterange.Set
	Volumes []Volume
}

// MaxVolumes bounds the partitions and logical volumes of one disk.
const MaxVolumes = 1024

// ReadLayout returns the layout of a disk. One that makes no sense is a single volume
// with an Err.
func ReadLayout(disk Disk, size int64) Layout {
	whole := Volume{Name: "the disk", Pieces: []byterange.Range{{End: size}}, disk: disk}
	whole.identify()
	s := newScanner(whole)
	var partitions []Volume
	if whole.Kind != FAT && s.has(mbrMagicAt, mbrMagic) {
		partitions = readMBR(s)
	}
	tables, err := s.result()
	switch {
	case err != nil:
		whole.Err = err
	case len(partitions) == 0:
		// The whole disk is one volume.
	case errors.Is(whole.Err, errUnknown):
		return withLogicalVolumes(Layout{Tables: tables, Volumes: partitions})
	default:
		whole.Err = errors.New("it has both a partition table and a file system's signature")
	}
	return withLogicalVolumes(Layout{Volumes: []Volume{whole}})
}

func newPartition(s *scanner, number int, firstSector, sectors int64) Volume {
	const maxSector = 1 << 50 // Far larger numbers would overflow as offsets.
	piece := byterange.At(firstSector*SectorSize, sectors*SectorSize)
	valid := firstSector > 0 && firstSector < maxSector && sectors > 0 && sectors < maxSector
	partition := Volume{
		Name:   fmt.Sprintf("partition %d", number),
		Pieces: []byterange.Range{piece},
		disk:   s.volume.disk,
	}
	if s.check(valid && s.contains(piece.Start, piece.Len()), "partition table") {
		partition.identify()
	}
	return partition
}

const mbrMagicAt, mbrMagic = 510, "\x55\xaa"

type mbrEntry struct {
	kind           byte
	first, sectors int64
}

func (e mbrEntry) isExtended() bool { return e.kind == 0x05 || e.kind == 0x0f || e.kind == 0x85 }

func readMBREntries(s *scanner, sector int64) (entries []mbrEntry) {
	s.keep(sector*SectorSize, SectorSize)
	const tableAt, entrySize = 446, 16
	for raw := range slices.Chunk(s.read(sector*SectorSize+tableAt, 4*entrySize), entrySize) {
		entries = append(entries, mbrEntry{
			kind:    raw[4],
			first:   int64(le.Uint32(raw[8:])),
			sectors: int64(le.Uint32(raw[12:])),
		})
	}
	return entries
}

func readMBR(s *scanner) (partitions []Volume) {
	const protectsGPT = 0xee
	entries := readMBREntries(s, 0)
	if slices.ContainsFunc(entries, func(e mbrEntry) bool { return e.kind == protectsGPT }) {
		return readGPT(s)
	}
	for i, entry := range entries {
		switch {
		case entry.sectors == 0:
		case entry.isExtended():
			partitions = append(partitions, readExtended(s, entry.first)...)
		default:
			partitions = append(partitions, newPartition(s, i+1, entry.first, entry.sectors))
		}
	}
	return partitions
}

// readExtended follows the chain of tables in an extended partition.
func readExtended(s *scanner, first int64) (partitions []Volume) {
	const firstNumber, maxTables = 5, 200
	table := first
	for tables := 0; table != 0; tables++ {
		if !s.check(tables < maxTables, "partition table") {
			break
		}
		next := int64(0)
		for _, entry := range readMBREntries(s, table) {
			switch {
			case entry.sectors == 0:
			case entry.isExtended():
				next = first + entry.first
			default:
				number := firstNumber + len(partitions)
				partitions = append(partitions, newPartition(s, number, table+entry.first, entry.sectors))
			}
		}
		table = next
	}
	return partitions
}

// bootCodeTypes are the GPT types of partitions that hold a boot loader and no file
// system: BIOS boot, PowerPC's PReP and FreeBSD's. Cloud images have them.
var bootCodeTypes = []string{
	"Hah!IdontNeedEFI",
	"\x38\x2d\x1a\x9e\x12\xc6\x16\x43\xaa\x26\x8b\x49\x52\x1e\x5a\x8b",
	"\x9d\x6b\xbd\x83\x41\x7f\xdc\x11\xbe\x0b\x00\x15\x60\xb8\x4f\x0f",
}

const maxBootCode = 16 << 20

func readGPT(s *scanner) (partitions []Volume) {
	header, entries := readGPTCopy(s, 1)
	if !s.check(len(entries) > 0, "partition table") {
		return nil
	}
	// On a disk that has grown, the backup is not in the last sector.
	backupSector := int64(le.Uint64(header[32:]))
	readGPTCopy(s, backupSector)
	for i, entry := range entries {
		kind := [16]byte(entry)
		if kind == [16]byte{} {
			continue
		}
		first := int64(le.Uint64(entry[32:]))
		last := int64(le.Uint64(entry[40:]))
		partition := newPartition(s, i+1, first, last-first+1)
		isBootCode := slices.Contains(bootCodeTypes, string(kind[:])) && partition.Size() <= maxBootCode
		if isBootCode && errors.Is(partition.Err, errUnknown) {
			partition.Kind = BootCode
			partition.Err = nil
		}
		partitions = append(partitions, partition)
	}
	return partitions
}

// readGPTCopy keeps the header in a sector and its entries, if they are whole.
func readGPTCopy(s *scanner, sector int64) (header []byte, entries [][]byte) {
	if !s.has(sector*SectorSize, "EFI PART") || !s.contains(sector*SectorSize, SectorSize) {
		return nil, nil
	}
	header = s.read(sector*SectorSize, SectorSize)
	at := int64(le.Uint64(header[72:])) * SectorSize
	count := int64(le.Uint32(header[80:]))
	size := int64(le.Uint32(header[84:]))
	if count > MaxVolumes || !isPowerOfTwo(size, 128, 4096) || !s.contains(at, count*size) {
		return nil, nil
	}
	table := s.read(at, count*size)
	if crc32.ChecksumIEEE(table) != le.Uint32(header[88:]) {
		return nil, nil
	}
	s.keep(sector*SectorSize, SectorSize)
	s.keep(at, count*size)
	return header, slices.Collect(slices.Chunk(table, int(size)))
}
