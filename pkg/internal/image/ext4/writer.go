// Package ext4 turns a stream of tar entries into an ext4 file system in a
// sparse file, with no root, no mount and no mke2fs.
//
// File contents go to the disk as they arrive, and only the tree stays in
// memory. Close writes folders, journal and tables behind the contents, which
// flex_bg allows. With meta_bg and uninit_bg a kernel can grow the result online
// to 16 TiB by writing a few blocks. There are no metadata checksums: they are
// slow under emulation and need one more module at boot.
//
// Grow it before mounting with noinit_itable, not after: under that option the
// kernel zeroes each new inode table on the spot, 16 MiB for every GiB.
//
// The offsets and the names of features are those of the kernel's
// Documentation/filesystems/ext4.
package ext4

import (
	"archive/tar"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Limits of one file system.
const (
	// MaxEntries bounds the names ever added, and so the writer's memory.
	MaxEntries = 3_000_000
	// MaxSize is the most that 32-bit block numbers address, rounded down.
	MaxSize = 15 << 40

	maxPath = 4095
	maxName = 255
)

// Options shape a file system.
type Options struct {
	// MinSize is the least size in bytes. The size is always whole MiB.
	MinSize int64
	// Label has at most 16 bytes.
	Label string
	// ReadOnly leaves out the journal and the free space.
	ReadOnly bool
}

// Writer builds one file system. It is not safe for concurrent use.
type Writer struct {
	opts   Options
	blocks *blockFile
	tree   tree
	chunk  []byte

	uuid, hashSeed [16]byte
}

// NewWriter starts a file system in file, whose content it discards.
func NewWriter(file *os.File, opts Options) (*Writer, error) {
	if len(opts.Label) > 16 {
		return nil, errdefs.New(api.CodeInvalidArgument,
			"the label %q is longer than 16 bytes", opts.Label)
	}
	if opts.MinSize > MaxSize {
		return nil, errTooLarge()
	}
	if err := file.Truncate(0); err != nil {
		return nil, err
	}
	w := &Writer{
		opts:   opts,
		blocks: newBlockFile(file),
		tree:   newTree(),
		chunk:  make([]byte, chunkSize),
	}
	_, _ = rand.Read(w.uuid[:]) // never fails
	_, _ = rand.Read(w.hashSeed[:])
	return w, nil
}

// Add puts one entry in place as unpacking it inside a chroot would. Missing
// parents are made, and symbolic links among them are followed but never out of
// the root. The entry replaces what has its name, except that a folder over a
// folder keeps the children. Only a regular file reads content: header.Size
// bytes. Extended attributes come from the SCHILY.xattr PAX records.
func (w *Writer) Add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if err := w.add(header, content); err != nil {
		return fmt.Errorf("%.200q: %w", header.Name, err)
	}
	return nil
}

func (w *Writer) add(header *tar.Header, content io.Reader) error {
	if len(header.Name) > maxPath || len(header.Linkname) > maxPath {
		return errdefs.New(api.CodeLimitExceeded, "a path may have at most %d bytes", maxPath)
	}
	if header.Typeflag == tar.TypeLink {
		target := w.tree.find(header.Linkname)
		if target == nil || target.isDir() {
			return errdefs.New(api.CodeInvalidArgument,
				"the hard link's target %.200q is missing or a folder", header.Linkname)
		}
		return w.tree.put(header.Name, target)
	}
	node, err := newInode(header)
	if err != nil {
		return err
	}
	if err := w.storeXattrs(node, header.PAXRecords); err != nil {
		return err
	}
	switch node.mode & typeMask {
	case typeRegular:
		err = w.storeContent(node, content, header.Size)
	case typeSymlink:
		err = w.storeTarget(node, header.Linkname)
	}
	if err != nil {
		return err
	}
	return w.tree.put(header.Name, node)
}

// BeginLayer starts a new layer of entries. Remove and RemoveChildren affect only what
// earlier layers added, as the whiteouts of a container image do.
func (w *Writer) BeginLayer() { w.tree.layer++ }

// Remove deletes name and all below it, as far as earlier layers added them.
func (w *Writer) Remove(name string) {
	parent, base := splitPath(name)
	if dir := w.tree.follow(parent); dir != nil {
		w.tree.removeLower(dir, base)
	}
}

// RemoveChildren deletes all that earlier layers added below the folder name.
func (w *Writer) RemoveChildren(name string) {
	if dir := w.tree.follow(path.Clean("/" + name)); dir != nil {
		for child := range dir.children {
			w.tree.removeLower(dir, child)
		}
	}
}

// IsExecutable reports whether name leads to a file that can be run.
func (w *Writer) IsExecutable(name string) bool {
	node := w.tree.follow(name)
	return node != nil && node.mode&typeMask == typeRegular && node.mode&0o111 != 0
}

// Close completes the file system. It neither syncs nor closes the file.
func (w *Writer) Close() error {
	if w.tree.find("lost+found") == nil {
		if err := w.tree.put("lost+found", newDir(0o700, timestampOf(time.Now()))); err != nil {
			return err
		}
	}
	inodes, err := w.tree.numberInodes()
	if err != nil {
		return err
	}
	if !w.opts.ReadOnly {
		journal, err := w.storeJournal()
		if err != nil {
			return err
		}
		inodes[journalInode-1] = journal
	}
	if err := w.storeDirs(w.tree.root, w.tree.root); err != nil {
		return err
	}
	return w.storeGroups(inodes)
}

func errTooLarge() error {
	return errdefs.New(api.CodeLimitExceeded, "a file system may hold at most %d TiB", MaxSize>>40)
}
