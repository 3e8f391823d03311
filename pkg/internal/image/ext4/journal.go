package ext4

import (
	"encoding/binary"
	"time"
)

// journalBlocks cannot grow with the file system. It is enough for a busy build,
// and it bounds what the journal adds to each VM's disk.
const journalBlocks = 32 * blocksPerMiB

// storeJournal makes an empty journal: a superblock, and then a hole.
func (w *Writer) storeJournal() (*inode, error) {
	run, err := w.blocks.allocate(journalBlocks, journalBlocks)
	if err != nil {
		return nil, err
	}
	be := binary.BigEndian // Unlike the rest of ext4.
	super := make([]byte, blockSize)
	be.PutUint32(super[0x00:], 0xC03B3998) // magic
	be.PutUint32(super[0x04:], 4)          // a superblock of version 2
	be.PutUint32(super[0x0C:], blockSize)
	be.PutUint32(super[0x10:], journalBlocks)
	be.PutUint32(super[0x14:], 1) // first block of the log
	be.PutUint32(super[0x18:], 1) // next transaction
	copy(super[0x30:], w.uuid[:])
	be.PutUint32(super[0x40:], 1) // file systems that use it

	now := timestampOf(time.Now())
	journal := &inode{
		mode:    typeRegular | 0o600,
		links:   1,
		size:    journalBlocks * blockSize,
		extents: []extent{run},
		mtime:   now,
		atime:   now,
	}
	return journal, w.blocks.write(run.start, super)
}
