package diskmap

const (
	fatEntrySize = 32
	maxFATSize   = 128 << 20
)

// fat is a FAT12, FAT16 or FAT32 file system, such as an EFI system partition.
type fat struct {
	*scanner
	table       []byte
	bits        int64
	clusters    int64
	clusterSize int64
	dataAt      int64
	// visited has the clusters that a file or folder has claimed.
	visited []bool
	// folders are the first clusters of those that are yet to be read.
	folders []int64
}

func isFAT(s *scanner) bool {
	if !s.has(510, mbrMagic) || !s.has(54, "FAT") && !s.has(82, "FAT32") {
		return false
	}
	boot := s.read(0, SectorSize)
	return isPowerOfTwo(int64(le.Uint16(boot[11:])), 512, 4096) && isPowerOfTwo(int64(boot[13]), 1, 128)
}

func scanFAT(s *scanner) {
	boot := s.read(0, SectorSize)
	sector := int64(le.Uint16(boot[11:]))
	tableAt := int64(le.Uint16(boot[14:])) * sector
	tableSize := int64(le.Uint16(boot[22:])) * sector
	size := int64(le.Uint16(boot[19:])) * sector
	if size == 0 {
		size = int64(le.Uint32(boot[32:])) * sector
	}
	isFAT32 := tableSize == 0
	if isFAT32 {
		tableSize = int64(le.Uint32(boot[36:])) * sector
	}
	rootAt := tableAt + int64(boot[16])*tableSize
	rootSize := int64(le.Uint16(boot[17:])) * fatEntrySize

	f := fat{scanner: s, clusterSize: int64(boot[13]) * sector, bits: 16}
	if !s.check(isFAT(s) && f.clusterSize > 0 && tableSize <= maxFATSize && size <= s.size, "FAT") {
		return
	}
	f.dataAt = rootAt + divideUp(rootSize, sector)*sector
	f.clusters = (size - f.dataAt) / f.clusterSize
	if isFAT32 {
		f.bits = 32
		f.folders = []int64{int64(le.Uint32(boot[44:]))}
	} else if f.clusters < 4085 {
		f.bits = 12
	}
	f.clusters = min(f.clusters, tableSize*8/f.bits-2)
	if !s.check(f.clusters > 0, "FAT") {
		return
	}
	f.table = s.read(tableAt, tableSize)
	f.visited = make([]bool, f.clusters+2)

	s.keep(0, sector)
	if isFAT32 {
		// A sector with the count of free clusters, and a backup of both.
		counts, backup := int64(le.Uint16(boot[48:]))*sector, int64(le.Uint16(boot[50:]))*sector
		for _, at := range []int64{counts, backup, backup + counts} {
			if at < tableAt && (at == backup || s.has(at, "RRaA")) {
				s.keep(at, sector)
			}
		}
	}
	s.keep(tableAt, rootAt-tableAt)
	f.scanFolder([]extent{{inVolume: rootAt, length: rootSize}})
	for len(f.folders) > 0 && !s.failed() {
		next := f.folders[0]
		f.folders = f.folders[1:]
		f.scanFolder(f.chain(next))
	}
}

// chain returns the clusters of a file or folder, one extent for each.
func (f *fat) chain(cluster int64) (extents []extent) {
	for cluster >= 2 && cluster < f.clusters+2 && f.check(!f.visited[cluster], "FAT") {
		f.visited[cluster] = true
		extents = append(extents, extent{
			inFile:   int64(len(extents)) * f.clusterSize,
			inVolume: f.dataAt + (cluster-2)*f.clusterSize,
			length:   f.clusterSize,
		})
		entry := f.table[cluster*f.bits/8:]
		switch f.bits {
		case 12:
			cluster = int64(le.Uint16(entry)>>(cluster%2*4)) & 0xfff
		case 16:
			cluster = int64(le.Uint16(entry))
		default:
			cluster = int64(le.Uint32(entry)) & 0x0fffffff
		}
	}
	return extents
}

func (f *fat) scanFolder(extents []extent) {
	const endMark, deletedMark = 0x00, 0xe5
	for _, e := range extents {
		entries := f.read(e.inVolume, e.length)
		for at := int64(0); at < e.length; at += fatEntrySize {
			switch entries[at] {
			case endMark:
				return
			case deletedMark:
				f.keep(e.inVolume+at, 1) // The rest of it is the old name.
			default:
				f.keep(e.inVolume+at, fatEntrySize)
				f.scanEntry(entries[at:])
			}
		}
	}
}

func (f *fat) scanEntry(entry []byte) {
	// A part of a long name has the attribute of a label too.
	const isLabel, isFolder = 0x08, 0x10
	first := int64(le.Uint16(entry[26:]))
	if f.bits == 32 {
		first |= int64(le.Uint16(entry[20:])) << 16
	}
	switch attributes := entry[11]; {
	case attributes&isLabel != 0, entry[0] == '.':
	case attributes&isFolder != 0:
		f.folders = append(f.folders, first)
	default:
		f.keepContent(f.chain(first), int64(le.Uint32(entry[28:])))
	}
}
