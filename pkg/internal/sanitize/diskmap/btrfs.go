package diskmap

import (
	"github.com/mirage/mirage/pkg/internal/byterange"
)

// BtrfsFile names an inode as a file handle does.
type BtrfsFile struct {
	Subvolume, Inode uint64
	Generation       uint32
}

// BtrfsSubvolume is the top folder of a subvolume or snapshot.
type BtrfsSubvolume struct {
	BtrfsFile
	ReadOnly bool
}

// BtrfsPiece is a range of a file.
type BtrfsPiece struct {
	File BtrfsFile
	byterange.Range
	// Reserved says that it was allocated, but never written.
	Reserved bool
}

// BtrfsState is what a kernel has yet to do before Used can leave out all that was deleted.
type BtrfsState struct {
	Subvolumes []BtrfsSubvolume
	// Compressed says that some files cannot be found by a search of the disk's bytes.
	Compressed bool
	// Deleting says that deleted subvolumes or files still wait to be freed.
	Deleting bool
	// Pinning are the pieces to write anew. Each keeps a whole extent allocated, of which
	// the rest was cut off or overwritten. Zeros in that rest would fail its checksums.
	Pinning []BtrfsPiece
}

// Settled reports whether nothing is left to do.
func (s BtrfsState) Settled() bool { return !s.Deleting && len(s.Pinning) == 0 }

// BtrfsState reads a volume of the kind Btrfs.
func (v Volume) BtrfsState() (BtrfsState, error) {
	s := newScanner(v)
	state := scanBtrfs(s)
	return state, s.err
}

type btrfs struct {
	btrfsTrees
	state BtrfsState
	// extents has the data extents by their address.
	extents map[int64]*btrfsExtent
	pieces  int

	// The items of a file follow its inode, which these describe.
	file                BtrfsFile
	fileSize            int64
	checksummed, isSwap bool
}

type btrfsExtent struct {
	// size is that of its content, and stored what it takes on the disk.
	size, stored            int64
	compressed, checksummed bool
	users                   []btrfsUser
}

// btrfsUser is a piece of a file, and where in an extent's content that piece begins.
type btrfsUser struct {
	BtrfsPiece
	offset int64
}

func scanBtrfs(s *scanner) BtrfsState {
	const rootTree = 1
	fs := btrfs{btrfsTrees: btrfsTrees{scanner: s}, extents: map[int64]*btrfsExtent{}}
	if !fs.open() {
		return BtrfsState{}
	}
	// Each snapshot is read in full, though it shares its nodes.
	s.budget *= 16
	fs.walk(int64(le.Uint64(fs.super[0x50:])), maxTreeDepth, func(key btrfsKey, item []byte) {
		if key.kind == btrfsRootItem {
			fs.scanRoot(key.object, item)
		} else {
			fs.scanItem(rootTree, key, item)
		}
	})
	for address, e := range fs.extents {
		fs.keepExtent(address, e)
	}
	return fs.state
}

func (fs *btrfs) scanRoot(id uint64, item []byte) {
	const topSubvolume, firstCreated, topFolder, readOnlyFlag = 5, 256, 256, 0x1
	if !fs.check(len(item) >= 239, "btrfs root") {
		return
	}
	if references := le.Uint32(item[216:]); references == 0 {
		fs.state.Deleting = true
		return
	}
	// The trees that btrfs uses for itself have small or negative ids.
	isSubvolume := id == topSubvolume || int64(id) >= firstCreated
	fs.walk(int64(le.Uint64(item[176:])), maxTreeDepth, func(key btrfsKey, content []byte) {
		fs.scanItem(id, key, content)
		if isSubvolume && key.kind == btrfsInodeItem && key.object == topFolder {
			readOnly := le.Uint64(item[208:])&readOnlyFlag != 0
			fs.state.Subvolumes = append(fs.state.Subvolumes, BtrfsSubvolume{fs.file, readOnly})
		}
	})
}

func (fs *btrfs) scanItem(tree uint64, key btrfsKey, item []byte) {
	const noChecksumFlag = 0x1
	switch {
	case key.kind == btrfsInodeItem && fs.check(len(item) >= 72, "btrfs inode"):
		fs.file = BtrfsFile{Subvolume: tree, Inode: key.object, Generation: le.Uint32(item)}
		fs.fileSize = int64(le.Uint64(item[16:]))
		fs.checksummed = le.Uint64(item[64:])&noChecksumFlag == 0
		fs.isSwap = false
		if links := le.Uint32(item[40:]); links == 0 {
			fs.state.Deleting = true
		}
	case key.kind == btrfsExtentData && fs.check(len(item) >= 21 && key.object == fs.file.Inode, "btrfs file"):
		fs.scanFileExtent(int64(key.offset), item)
	}
}

func (fs *btrfs) scanFileExtent(inFile int64, item []byte) {
	const inline, reserved = 0, 2
	compressed, kind := item[16] != 0, item[20]
	fs.state.Compressed = fs.state.Compressed || compressed
	if kind == inline || !fs.check(len(item) >= 53 && fs.pieces < MaxRanges, "btrfs file") {
		return
	}
	address, stored := int64(le.Uint64(item[21:])), int64(le.Uint64(item[29:]))
	offset, length := int64(le.Uint64(item[37:])), int64(le.Uint64(item[45:]))
	if isHole := address == 0; isHole || fs.isSwap {
		return
	}
	if inFile == 0 && kind != reserved && !fs.checksummed && fs.fileSize >= MinSwapSize {
		copies := fs.locate(byterange.At(address+offset, length))
		if page := fs.swapPageSize(copies[0]); page > 0 && page <= length {
			fs.isSwap = true
			for _, at := range copies {
				fs.keepSwapHeader(at)
			}
			return
		}
	}
	e := fs.extents[address]
	if e == nil {
		e = &btrfsExtent{size: stored, stored: stored, compressed: compressed}
		if compressed {
			e.size = int64(le.Uint64(item[8:]))
		}
		fs.extents[address] = e
	}
	e.checksummed = e.checksummed || fs.checksummed
	piece := BtrfsPiece{File: fs.file, Range: byterange.At(inFile, length), Reserved: kind == reserved}
	e.users = append(e.users, btrfsUser{piece, offset})
	fs.pieces++
}

func (fs *btrfs) keepExtent(address int64, e *btrfsExtent) {
	var written, reserved []byterange.Range
	for _, user := range e.users {
		part := byterange.At(address+user.offset, user.Len())
		if user.Reserved {
			reserved = append(reserved, part)
		} else {
			written = append(written, part)
		}
	}
	unused := byterange.Set{byterange.At(address, e.size)}.Minus(byterange.Union(written, reserved))
	switch {
	case len(unused) > 0 && (e.checksummed || e.compressed):
		for _, user := range e.users {
			fs.state.Pinning = append(fs.state.Pinning, user.BtrfsPiece)
		}
	case e.compressed:
		fs.keepLogical(byterange.At(address, e.stored))
	default:
		for _, part := range byterange.Union(written) {
			fs.keepLogical(part)
		}
	}
}
