package ext4

import (
	"archive/tar"
	"encoding/binary"
	"math"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

var le = binary.LittleEndian

const (
	inodeSize = 256
	// inodeFields is where an inode's fields end and its attributes may begin.
	inodeFields = 160
	// inodeExtraSize is how far those fields go beyond the 128 bytes of ext2's inode.
	inodeExtraSize = inodeFields - 128
	// inlineSize is the size of i_block: an extent tree's root, a short link's
	// target or a device number.
	inlineSize = 60

	rootInode    = 2
	journalInode = 8
	firstInode   = 11

	typeMask    = 0xF000
	typeFIFO    = 0x1000
	typeChar    = 0x2000
	typeDir     = 0x4000
	typeBlock   = 0x6000
	typeRegular = 0x8000
	typeSymlink = 0xA000

	flagIndexed = 0x1000
	flagExtents = 0x80000
)

// inode is a file of any type. Large images hold a million, so it is small.
type inode struct {
	children map[string]entry // of a folder
	target   string           // of a symbolic link
	xattrs   string           // encoded, if they fit in the inode
	extents  []extent

	size         int64
	mtime, atime timestamp
	uid, gid     uint32
	device       uint32
	xattrBlock   uint32
	number       uint32
	links        uint32
	mode         uint16
	indexed      bool
}

func newDir(perm uint16, when timestamp) *inode {
	return &inode{mode: typeDir | perm, mtime: when, atime: when, children: map[string]entry{}}
}

func newInode(header *tar.Header) (*inode, error) {
	if uint64(header.Uid) >= math.MaxUint32 || uint64(header.Gid) >= math.MaxUint32 {
		return nil, errdefs.New(api.CodeInvalidArgument,
			"the owner %d:%d is out of range", header.Uid, header.Gid)
	}
	node := &inode{
		mode:  uint16(header.Mode & 0o7777),
		uid:   uint32(header.Uid),
		gid:   uint32(header.Gid),
		mtime: timestampOf(header.ModTime),
		atime: timestampOf(header.ModTime),
	}
	if !header.AccessTime.IsZero() {
		node.atime = timestampOf(header.AccessTime)
	}
	switch header.Typeflag {
	case 0, tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		node.mode |= typeRegular
	case tar.TypeDir:
		node.mode |= typeDir
		node.children = map[string]entry{}
	case tar.TypeSymlink:
		node.mode = typeSymlink | 0o777
	case tar.TypeFifo:
		node.mode |= typeFIFO
	case tar.TypeChar:
		return node, node.setDevice(typeChar, header.Devmajor, header.Devminor)
	case tar.TypeBlock:
		return node, node.setDevice(typeBlock, header.Devmajor, header.Devminor)
	default:
		return nil, errdefs.New(api.CodeUnsupported,
			"the tar entry type %q is unknown", header.Typeflag)
	}
	return node, nil
}

func (n *inode) setDevice(kind uint16, major, minor int64) error {
	if uint64(major) >= 1<<12 || uint64(minor) >= 1<<20 {
		return errdefs.New(api.CodeInvalidArgument,
			"the device number %d:%d is out of range", major, minor)
	}
	n.mode |= kind
	// Linux puts the major number between the minor's low byte and the rest of it.
	n.device = uint32((minor & 0xFF) | (major << 8) | (minor >> 8 << 20))
	return nil
}

func (n *inode) isDir() bool { return n.mode&typeMask == typeDir }

// direntType is the file type as a folder's entry records it.
func (n *inode) direntType() byte {
	switch n.mode & typeMask {
	case typeRegular:
		return 1
	case typeDir:
		return 2
	case typeChar:
		return 3
	case typeBlock:
		return 4
	case typeFIFO:
		return 5
	case typeSymlink:
		return 7
	}
	return 0
}

// hasExtents reports whether i_block holds an extent tree.
func (n *inode) hasExtents() bool {
	return n.isDir() || n.mode&typeMask == typeRegular || len(n.target) >= inlineSize
}

// storeInode fills raw with struct ext4_inode, and marks the node's blocks used.
func (w *Writer) storeInode(raw []byte, node *inode, used *bitmap) error {
	inline := raw[0x28:][:inlineSize]
	owned := node.extents
	switch {
	case node.hasExtents():
		index, err := w.storeExtentTree(inline, node.extents)
		if err != nil {
			return err
		}
		owned = append(owned, index...)
	case node.target != "":
		copy(inline, node.target)
	case node.device < 1<<16: // A small device number has the old place, in the first word.
		le.PutUint32(inline, node.device)
	default:
		le.PutUint32(inline[4:], node.device)
	}
	if node.xattrBlock != 0 {
		owned = append(owned, extent{start: node.xattrBlock, count: 1})
	}
	var sectors uint64
	for _, run := range owned {
		used.set(run.start, run.count)
		sectors += uint64(run.count) * (blockSize / 512)
	}
	node.putFields(raw, sectors)
	return nil
}

// putFields fills all of struct ext4_inode but i_block.
func (n *inode) putFields(raw []byte, sectors uint64) {
	var flags uint32
	if n.hasExtents() {
		flags |= flagExtents
	}
	if n.indexed {
		flags |= flagIndexed
	}
	links := n.links
	if links > maxLinks {
		links = 1 // This marks a folder with too many subfolders to count.
	}

	le.PutUint16(raw[0x00:], n.mode)
	putSplit32(raw[0x02:], raw[0x78:], n.uid)
	putSplit32(raw[0x18:], raw[0x7A:], n.gid)
	le.PutUint32(raw[0x04:], uint32(n.size))
	le.PutUint32(raw[0x6C:], uint32(n.size>>32))
	n.atime.put(raw[0x08:], raw[0x8C:])
	n.mtime.put(raw[0x0C:], raw[0x84:]) // change time
	n.mtime.put(raw[0x10:], raw[0x88:]) // modification time
	n.mtime.put(raw[0x90:], raw[0x94:]) // birth time
	le.PutUint16(raw[0x1A:], uint16(links))
	le.PutUint32(raw[0x1C:], uint32(sectors))
	le.PutUint16(raw[0x74:], uint16(sectors>>32))
	le.PutUint32(raw[0x20:], flags)
	le.PutUint32(raw[0x68:], n.xattrBlock)
	le.PutUint16(raw[0x80:], inodeExtraSize)
	copy(raw[inodeFields:], n.xattrs)
}

func putSplit32(low, high []byte, value uint32) {
	le.PutUint16(low, uint16(value))
	le.PutUint16(high, uint16(value>>16))
}

// timestamp is a time as ext4 keeps it: signed seconds, and in extra the
// nanoseconds above two bits that extend the seconds to the year 2446.
type timestamp struct{ seconds, extra uint32 }

func timestampOf(t time.Time) timestamp {
	if t.IsZero() {
		return timestamp{}
	}
	seconds := min(max(t.Unix(), math.MinInt32), 3<<32+math.MaxInt32)
	epoch := (seconds - int64(int32(seconds))) >> 32
	return timestamp{seconds: uint32(seconds), extra: uint32(t.Nanosecond())<<2 | uint32(epoch)}
}

func (s timestamp) put(seconds, extra []byte) {
	le.PutUint32(seconds, s.seconds)
	le.PutUint32(extra, s.extra)
}
