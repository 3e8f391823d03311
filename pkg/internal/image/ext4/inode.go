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
	mtime, atime stamp
	uid, gid     uint32
	device       uint32
	xattrBlock   uint32
	number       uint32
	links        uint32
	mode         uint16
	indexed      bool
}

func newDir(perm uint16, when stamp) *inode {
	return &inode{mode: typeDir | perm, mtime: when, atime: when, children: map[string]entry{}}
}

func newInode(header *tar.Header) (*inode, error) {
	if uint64(header.Uid) >= math.MaxUint32 || uint64(header.Gid) >= math.MaxUint32 {
		return nil, errdefs.New(api.CodeInvalidArgument, "the owner %d:%d is out of range", header.Uid, header.Gid)
	}
	node := &inode{
		mode: uint16(header.Mode & 0o7777), uid: uint32(header.Uid), gid: uint32(header.Gid),
		mtime: stampOf(header.ModTime), atime: stampOf(header.ModTime),
	}
	if !header.AccessTime.IsZero() {
		node.atime = stampOf(header.AccessTime)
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
		return nil, errdefs.New(api.CodeUnsupported, "the tar entry type %q is unknown", header.Typeflag)
	}
	return node, nil
}

func (n *inode) setDevice(kind uint16, major, minor int64) error {
	if uint64(major) >= 1<<12 || uint64(minor) >= 1<<20 {
		return errdefs.New(api.CodeInvalidArgument, "the device number %d:%d is out of range", major, minor)
	}
	n.mode |= kind
	n.device = uint32(minor&0xFF | major<<8 | minor>>8<<20)
	return nil
}

func (n *inode) isDir() bool { return n.mode&typeMask == typeDir }

// direntType is the file type as a folder's entry records it.
func (n *inode) direntType() byte {
	return [16]byte{
		typeRegular >> 12: 1, typeDir >> 12: 2, typeChar >> 12: 3, typeBlock >> 12: 4, typeFIFO >> 12: 5, typeSymlink >> 12: 7,
	}[n.mode>>12]
}

// hasExtents reports whether i_block holds an extent tree.
func (n *inode) hasExtents() bool {
	return n.isDir() || n.mode&typeMask == typeRegular || len(n.target) >= inlineSize
}

// storeInode fills raw with struct ext4_inode, and marks the node's blocks used.
func (w *Writer) storeInode(raw []byte, node *inode, used *bitmap) error {
	inline := raw[0x28:][:inlineSize]
	owned := node.extents
	var flags uint32
	switch {
	case node.hasExtents():
		index, err := w.storeExtentTree(inline, node.extents)
		if err != nil {
			return err
		}
		owned, flags = append(owned, index...), flagExtents
	case node.target != "":
		copy(inline, node.target)
	case node.device < 1<<16:
		le.PutUint32(inline, node.device)
	default:
		le.PutUint32(inline[4:], node.device)
	}
	if node.indexed {
		flags |= flagIndexed
	}
	if node.xattrBlock != 0 {
		owned = append(owned, extent{start: node.xattrBlock, count: 1})
	}
	var sectors uint64
	for _, extent := range owned {
		used.set(extent.start, extent.count)
		sectors += uint64(extent.count) * (blockSize / 512)
	}
	links := node.links
	if links > maxLinks {
		links = 1 // a folder with too many subfolders to count
	}

	le.PutUint16(raw[0x00:], node.mode)
	putSplit32(raw[0x02:], raw[0x78:], node.uid)
	putSplit32(raw[0x18:], raw[0x7A:], node.gid)
	le.PutUint32(raw[0x04:], uint32(node.size))
	le.PutUint32(raw[0x6C:], uint32(node.size>>32))
	node.atime.put(raw[0x08:], raw[0x8C:])
	node.mtime.put(raw[0x0C:], raw[0x84:]) // change time
	node.mtime.put(raw[0x10:], raw[0x88:])
	node.mtime.put(raw[0x90:], raw[0x94:]) // birth time
	le.PutUint16(raw[0x1A:], uint16(links))
	le.PutUint32(raw[0x1C:], uint32(sectors))
	le.PutUint16(raw[0x74:], uint16(sectors>>32))
	le.PutUint32(raw[0x20:], flags)
	le.PutUint32(raw[0x68:], node.xattrBlock)
	le.PutUint16(raw[0x80:], inodeFields-128)
	copy(raw[inodeFields:], node.xattrs)
	return nil
}

func putSplit32(low, high []byte, value uint32) {
	le.PutUint16(low, uint16(value))
	le.PutUint16(high, uint16(value>>16))
}

// stamp is a time as ext4 keeps it: signed seconds, and in extra the
// nanoseconds above two bits that extend the seconds to the year 2446.
type stamp struct{ seconds, extra uint32 }

func stampOf(t time.Time) stamp {
	if t.IsZero() {
		return stamp{}
	}
	seconds := min(max(t.Unix(), math.MinInt32), 3<<32+math.MaxInt32)
	epoch := (seconds - int64(int32(seconds))) >> 32
	return stamp{uint32(seconds), uint32(t.Nanosecond())<<2 | uint32(epoch)}
}

func (s stamp) put(seconds, extra []byte) {
	le.PutUint32(seconds, s.seconds)
	le.PutUint32(extra, s.extra)
}
