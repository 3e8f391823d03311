package ext4

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	// chunkSize is how much of a file is read at once. A chunk of zeros becomes
	// a hole; smaller holes would only scatter the file.
	chunkSize = 128 << 10

	extentMagic = 0xF30A
	// extentSize is the size of a tree node's header and of each of its entries.
	extentSize     = 12
	extentsInline  = inlineSize/extentSize - 1
	extentsInBlock = blockSize/extentSize - 1
	maxExtent      = 1 << 15
)

var zeros [chunkSize]byte

func (w *Writer) storeContent(node *inode, content io.Reader, size int64) error {
	if uint64(size) > MaxSize {
		return errTooLarge()
	}
	for node.size < size {
		chunk := w.chunk[:min(chunkSize, size-node.size)]
		_, err := io.ReadFull(content, chunk)
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
		if bytes.Equal(chunk, zeros[:len(chunk)]) {
			node.size += int64(len(chunk)) // A hole.
			continue
		}
		if err := w.extend(node, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) storeTarget(node *inode, target string) error {
	if target == "" || strings.ContainsRune(target, 0) {
		return errdefs.New(api.CodeInvalidArgument, "the symbolic link has no valid target")
	}
	node.target = strings.Clone(target)
	if !node.hasExtents() {
		node.size = int64(len(target))
		return nil
	}
	return w.extend(node, []byte(target))
}

// extend appends data to a node whose size is whole blocks.
func (w *Writer) extend(node *inode, data []byte) error {
	for len(data) > 0 {
		run, err := w.blocks.allocate(1, uint32(roundUp(len(data), blockSize)/blockSize))
		if err != nil {
			return err
		}
		part := data[:min(len(data), int(run.count)*blockSize)]
		if err := w.blocks.write(run.start, part); err != nil {
			return err
		}
		run.logical = uint32(node.size / blockSize)
		node.addExtent(run)
		node.size += int64(len(part))
		data = data[len(part):]
	}
	return nil
}

func (n *inode) addExtent(run extent) {
	if len(n.extents) > 0 {
		last := &n.extents[len(n.extents)-1]
		adjacent := last.start+last.count == run.start && last.logical+last.count == run.logical
		if adjacent && last.count+run.count <= maxExtent {
			last.count += run.count
			return
		}
	}
	n.extents = append(n.extents, run)
}

// storeExtentTree builds the tree from the leaves up until the top level fits in
// root, and returns the blocks that it took.
func (w *Writer) storeExtentTree(root []byte, level []extent) (taken []extent, err error) {
	depth := uint16(0)
	for ; len(level) > extentsInline; depth++ {
		var above []extent
		for entries := range slices.Chunk(level, extentsInBlock) {
			node := make([]byte, blockSize)
			putExtentNode(node, depth, entries)
			block, err := w.blocks.store(node)
			if err != nil {
				return nil, err
			}
			above = append(above, extent{logical: entries[0].logical, start: block, count: 1})
		}
		taken = append(taken, above...)
		level = above
	}
	putExtentNode(root, depth, level)
	return taken, nil
}

// putExtentNode writes struct ext4_extent_header, and then an ext4_extent for each entry
// of a leaf, or an ext4_extent_idx for each of an inner node.
func putExtentNode(node []byte, depth uint16, entries []extent) {
	le.PutUint16(node[0:], extentMagic)
	le.PutUint16(node[2:], uint16(len(entries)))
	le.PutUint16(node[4:], uint16(len(node)/extentSize-1)) // The entries that there is room for.
	le.PutUint16(node[6:], depth)
	for i, entry := range entries {
		raw := node[(i+1)*extentSize:]
		le.PutUint32(raw, entry.logical)
		if depth > 0 {
			le.PutUint32(raw[4:], entry.start)
		} else {
			le.PutUint16(raw[4:], uint16(entry.count))
			le.PutUint32(raw[8:], entry.start)
		}
	}
}
