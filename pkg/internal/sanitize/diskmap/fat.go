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

// fatBootSector has the fields of a boot sector that matter here. Sizes and offsets are
// in bytes.
type fatBootSector struct {
	sectorSize, clusterSize, volumeSize int64
	tableAt, tableSize                  int64
	// rootAt and rootSize give the root folder of FAT12 and FAT16, which follows the tables.
	rootAt, rootSize int64

	// The rest is set only for FAT32.
	isFAT32     bool
	rootCluster int64
	// infoAt is a sector with the count of free clusters. backupAt is a copy of the boot
	// sector, and a copy of that other one lies at the same distance behind it.
	infoAt, backupAt int64
}

func parseFATBootSector(raw []byte) fatBootSector {
	sector := int64(le.Uint16(raw[11:]))
	boot := fatBootSector{
		sectorSize:  sector,
		clusterSize: int64(raw[13]) * sector,
		tableAt:     int64(le.Uint16(raw[14:])) * sector,
		rootSize:    int64(le.Uint16(raw[17:])) * fatEntrySize,
		volumeSize:  int64(le.Uint16(raw[19:])) * sector,
		tableSize:   int64(le.Uint16(raw[22:])) * sector,
	}
	if boot.volumeSize == 0 {
		boot.volumeSize = int64(le.Uint32(raw[32:])) * sector
	}
	if boot.tableSize == 0 {
		boot.isFAT32 = true
		boot.tableSize = int64(le.Uint32(raw[36:])) * sector
		boot.rootCluster = int64(le.Uint32(raw[44:]))
		boot.infoAt = int64(le.Uint16(raw[48:])) * sector
		boot.backupAt = int64(le.Uint16(raw[50:])) * sector
	}
	tables := int64(raw[16])
	boot.rootAt = boot.tableAt + tables*boot.tableSize
	return boot
}

func isFAT(s *scanner) bool {
	if !s.has(mbrMagicAt, mbrMagic) {
		return false
	}
	if !s.has(54, "FAT") && !s.has(82, "FAT32") {
		return false
	}
	boot := parseFATBootSector(s.read(0, SectorSize))
	return isPowerOfTwo(boot.sectorSize, 512, 4096) &&
		isPowerOfTwo(boot.clusterSize/boot.sectorSize, 1, 128)
}

func scanFAT(s *scanner) {
	boot := parseFATBootSector(s.read(0, SectorSize))
	f := fat{scanner: s}
	if !f.readTable(boot) {
		return
	}
	f.keepReservedSectors(boot)
	s.keep(boot.tableAt, boot.rootAt-boot.tableAt)
	f.scanFolder([]extent{{inVolume: boot.rootAt, length: boot.rootSize}})
	for len(f.folders) > 0 && !s.failed() {
		next := f.folders[0]
		f.folders = f.folders[1:]
		f.scanFolder(f.chain(next))
	}
}

// readTable reads the allocation table, and reports whether the scan can go on.
func (f *fat) readTable(boot fatBootSector) bool {
	const minFAT16Clusters = 4085
	valid := isFAT(f.scanner) && boot.clusterSize > 0 &&
		boot.tableSize <= maxFATSize && boot.volumeSize <= f.size
	if !f.check(valid, "FAT") {
		return false
	}
	f.clusterSize = boot.clusterSize
	f.dataAt = boot.rootAt + divideUp(boot.rootSize, boot.sectorSize)*boot.sectorSize
	f.clusters = (boot.volumeSize - f.dataAt) / f.clusterSize
	switch {
	case boot.isFAT32:
		f.bits = 32
		f.folders = []int64{boot.rootCluster}
	case f.clusters < minFAT16Clusters:
		f.bits = 12
	default:
		f.bits = 16
	}
	// Clusters are numbered from 2, since the table's first two entries are reserved.
	f.clusters = min(f.clusters, boot.tableSize*8/f.bits-2)
	if !f.check(f.clusters > 0, "FAT") {
		return false
	}
	f.table = f.read(boot.tableAt, boot.tableSize)
	f.visited = make([]bool, f.clusters+2)
	return true
}

// keepReservedSectors keeps what is in use before the first table.
func (f *fat) keepReservedSectors(boot fatBootSector) {
	const infoMagic = "RRaA"
	f.keep(0, boot.sectorSize)
	if !boot.isFAT32 {
		return
	}
	for _, at := range []int64{boot.infoAt, boot.backupAt, boot.backupAt + boot.infoAt} {
		if at < boot.tableAt && (at == boot.backupAt || f.has(at, infoMagic)) {
			f.keep(at, boot.sectorSize)
		}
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
		case 12: // Two entries share three bytes.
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
	attributes := entry[11]
	switch {
	case attributes&isLabel != 0, entry[0] == '.':
		// It has no clusters of its own.
	case attributes&isFolder != 0:
		f.folders = append(f.folders, first)
	default:
		size := int64(le.Uint32(entry[28:]))
		f.keepContent(f.chain(first), size)
	}
}
