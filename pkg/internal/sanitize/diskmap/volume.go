// Package diskmap finds the bytes of a disk that are in use, by reading its partition
// table, its LVM metadata and its file systems. All other bytes can become zeros without
// harm, and may hold what was deleted.
//
// It runs in a helper VM, because a guest wrote the disk. It expects a file system whose
// journal a kernel has replayed. What it does not understand is an error, never a guess.
//
// Where leftovers lie inside a block that has a checksum, such as the names of deleted
// files in a folder, it erases them on the disk itself.
package diskmap

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// SectorSize is that of every disk that Mirage shows to a guest.
const SectorSize = 512

// Disk is a whole disk.
type Disk interface {
	io.ReaderAt
	io.WriterAt
}

// Volume is a partition, a logical volume, or a disk that has no partitions.
type Volume struct {
	// Name is for people, as in "partition 2".
	Name string
	// Pieces are the parts of the disk that make it up, in the volume's order.
	Pieces []byterange.Range
	Kind   Kind
	// Err says why its content cannot be read, if that is known already.
	Err error

	disk Disk
}

// Kind is what a volume holds. That of a file system is its name in mount(2).
type Kind string

// The kinds that this package can read.
const (
	Ext4     Kind = "ext4"
	XFS      Kind = "xfs"
	Btrfs    Kind = "btrfs"
	FAT      Kind = "vfat"
	Swap     Kind = "swap"
	BootCode Kind = "boot code"

	lvmMember Kind = "LVM"
)

// IsFileSystem reports whether a volume of this kind can be mounted.
func (k Kind) IsFileSystem() bool { return k == Ext4 || k == XFS || k == Btrfs || k == FAT }

// Size returns the volume's size in bytes.
func (v Volume) Size() (size int64) {
	for _, piece := range v.Pieces {
		size += piece.Len()
	}
	return size
}

// onDisk returns the parts of the disk that hold a range of the volume, in order.
func (v Volume) onDisk(r byterange.Range) (parts []byterange.Range) {
	for _, piece := range v.Pieces {
		start := max(r.Start, 0)
		end := min(r.End, piece.Len())
		if start < end {
			parts = append(parts, byterange.Range{Start: piece.Start + start, End: piece.Start + end})
		}
		r.Start -= piece.Len()
		r.End -= piece.Len()
	}
	return parts
}

// Used returns the parts of the disk that the volume needs.
func (v Volume) Used() (byterange.Set, error) {
	if v.Err != nil {
		return nil, v.Err
	}
	s := newScanner(v)
	switch v.Kind {
	case Ext4:
		scanExt4(s)
	case XFS:
		scanXFS(s)
	case Btrfs:
		if state := scanBtrfs(s); !state.Settled() {
			s.fail("its btrfs still holds parts of deleted files")
		}
	case FAT:
		scanFAT(s)
	case Swap:
		s.keepSwapHeader(0)
	default:
		s.keep(0, s.size)
	}
	return s.result()
}

// signature is the magic bytes that identify a kind of content.
type signature struct {
	offset int64
	magic  string
	kind   Kind
	// problem is set for content that this package cannot read.
	problem string
}

var signatures = []signature{
	{offset: ext4SuperblockAt + 0x38, magic: "\x53\xef", kind: Ext4},
	{offset: 0, magic: "XFSB", kind: XFS},
	{offset: btrfsSuperblockAt + 0x40, magic: "_BHRfS_M", kind: Btrfs},
	{offset: lvmLabelAt, magic: "LABELONE", kind: lvmMember},
	{offset: 0, magic: "LUKS\xba\xbe", problem: "it is encrypted with LUKS"},
	{offset: 3, magic: "-FVE-FS-", problem: "it is encrypted with BitLocker"},
	{offset: 32, magic: "NXSB", problem: "it holds APFS"},
	{offset: 3, magic: "NTFS    ", problem: "it holds NTFS"},
	{offset: 3, magic: "EXFAT   ", problem: "it holds exFAT"},
}

// identify sets the volume's Kind, or else its Err.
func (v *Volume) identify() {
	s := newScanner(*v)
	var found []signature
	for _, sig := range signatures {
		if s.has(sig.offset, sig.magic) {
			found = append(found, sig)
		}
	}
	if isFAT(s) {
		found = append(found, signature{kind: FAT})
	}
	if s.swapPageSize(0) > 0 {
		found = append(found, signature{kind: Swap})
	}
	switch {
	case s.err != nil:
		v.Err = s.err
	case hasRAIDSuperblock(s):
		v.Err = errors.New("it is part of a RAID array")
	case len(found) == 0:
		v.Err = errUnknown
	case len(found) > 1:
		v.Err = errors.New("it has the signatures of several file systems")
	case found[0].problem != "":
		v.Err = errors.New(found[0].problem)
	default:
		v.Kind = found[0].kind
	}
}

var errUnknown = errors.New("it holds no file system that Mirage knows")

// hasRAIDSuperblock looks where each version of md keeps it. With those at the end, a
// member looks like the file system that the array holds.
func hasRAIDSuperblock(s *scanner) bool {
	const magic = "\xfc\x4e\x2b\xa9"
	offsets := []int64{
		0,                               // version 1.1
		4 << 10,                         // version 1.2
		(s.size - 8<<10) &^ (4<<10 - 1), // version 1.0
		s.size&^(64<<10-1) - 64<<10,     // version 0.90
	}
	return slices.ContainsFunc(offsets, func(at int64) bool { return s.has(at, magic) })
}

// printable makes a name from the disk fit for a message.
func printable(name string) string {
	return strings.Trim(fmt.Sprintf("%.128q", name), `"`)
}
