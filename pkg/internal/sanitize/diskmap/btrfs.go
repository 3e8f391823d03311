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
	// ToRewrite are the pieces to write anew. Each keeps a whole extent allocated, of which
	// the rest was cut off or overwritten. Zeros in that rest would fail its checksums.
	ToRewrite []BtrfsPiece
}

// Settled reports whether nothing is left to do.
func (s BtrfsState) Settled() bool { return !s.Deleting && len(s.ToRewrite) == 0 }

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
	// pieces counts the references to all of them.
	pieces int

	// These describe the inode that was read last. A file's extents follow its inode.
	file                BtrfsFile
	fileSize            int64
	checksummed, isSwap bool
}

type btrfsExtent struct {
	// size is that of its content, and stored what it takes on the disk.
	size, stored            int64
	compressed, checksummed bool
	refs                    []btrfsExtentRef
}

// btrfsExtentRef is a piece of a file, and where in an extent's content that piece begins.
type btrfsExtentRef struct {
	BtrfsPiece
	offset int64
}

func scanBtrfs(s *scanner) BtrfsState {
	const rootTree = 1
	fs := btrfs{btrfsTrees: btrfsTrees{scanner: s}, extents: map[int64]*btrfsExtent{}}
	if !fs.open() {
		return BtrfsState{}
	}
	// Each snapshot is read in full, though it shares its nodes, so allow for more reading.
	s.budget *= 16
	rootTreeAt := int64(le.Uint64(fs.super[0x50:]))
	fs.walk(rootTreeAt, maxTreeDepth, func(key btrfsKey, item []byte) {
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
	treeAt := int64(le.Uint64(item[176:]))
	fs.walk(treeAt, maxTreeDepth, func(key btrfsKey, content []byte) {
		fs.scanItem(id, key, content)
		if isSubvolume && key.kind == btrfsInodeItem && key.object == topFolder {
			readOnly := le.Uint64(item[208:])&readOnlyFlag != 0
			subvolume := BtrfsSubvolume{BtrfsFile: fs.file, ReadOnly: readOnly}
			fs.state.Subvolumes = append(fs.state.Subvolumes, subvolume)
		}
	})
}

func (fs *btrfs) scanItem(tree uint64, key btrfsKey, item []byte) {
	switch key.kind {
	case btrfsInodeItem:
		if fs.check(len(item) >= 72, "btrfs inode") {
			fs.scanInode(tree, key.object, item)
		}
	case btrfsExtentData:
		if fs.check(len(item) >= 21 && key.object == fs.file.Inode, "btrfs file") {
			fs.scanFileExtent(int64(key.offset), item)
		}
	}
}

// scanInode reads struct btrfs_inode_item.
func (fs *btrfs) scanInode(tree, inode uint64, item []byte) {
	const noChecksumFlag = 0x1
	fs.file = BtrfsFile{Subvolume: tree, Inode: inode, Generation: le.Uint32(item)}
	fs.fileSize = int64(le.Uint64(item[16:]))
	fs.checksummed = le.Uint64(item[64:])&noChecksumFlag == 0
	fs.isSwap = false
	if links := le.Uint32(item[40:]); links == 0 {
		fs.state.Deleting = true
	}
}

// scanFileExtent reads struct btrfs_file_extent_item, which describes the piece of the
// current file that begins at inFile.
func (fs *btrfs) scanFileExtent(inFile int64, item []byte) {
	const inline, reserved = 0, 2
	compressed := item[16] != 0
	kind := item[20]
	if compressed {
		fs.state.Compressed = true
	}
	if kind == inline || !fs.check(len(item) >= 53 && fs.pieces < MaxRanges, "btrfs file") {
		return
	}
	address := int64(le.Uint64(item[21:]))
	stored := int64(le.Uint64(item[29:]))
	offset := int64(le.Uint64(item[37:]))
	length := int64(le.Uint64(item[45:]))
	if isHole := address == 0; isHole || fs.isSwap {
		return
	}
	mayBeginSwap := inFile == 0 && kind != reserved && !fs.checksummed && fs.fileSize >= MinSwapSize
	if mayBeginSwap && fs.keepIfSwapHeader(byterange.At(address+offset, length)) {
		fs.isSwap = true
		return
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
	e.refs = append(e.refs, btrfsExtentRef{BtrfsPiece: piece, offset: offset})
	fs.pieces++
}

// keepIfSwapHeader reports whether a file's first piece begins a swap area. If so, it
// keeps each copy of the header.
func (fs *btrfs) keepIfSwapHeader(logical byterange.Range) bool {
	copies := fs.locate(logical)
	page := fs.swapPageSize(copies[0])
	if page == 0 || page > logical.Len() {
		return false
	}
	for _, at := range copies {
		fs.keepSwapHeader(at)
	}
	return true
}

// keepExtent keeps the parts of an extent that files use. If the rest cannot become
// zeros, it lists those parts in ToRewrite instead.
func (fs *btrfs) keepExtent(address int64, e *btrfsExtent) {
	var written, reserved []byterange.Range
	for _, ref := range e.refs {
		part := byterange.At(address+ref.offset, ref.Len())
		if ref.Reserved {
			reserved = append(reserved, part)
		} else {
			written = append(written, part)
		}
	}
	unused := byterange.Set{byterange.At(address, e.size)}.Minus(byterange.Union(written, reserved))
	switch {
	case len(unused) > 0 && (e.checksummed || e.compressed):
		for _, ref := range e.refs {
			fs.state.ToRewrite = append(fs.state.ToRewrite, ref.BtrfsPiece)
		}
	case e.compressed:
		fs.keepLogical(byterange.At(address, e.stored))
	default:
		for _, part := range byterange.Union(written) {
			fs.keepLogical(part)
		}
	}
}
