package fuse

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// The top of a single-file mount stays one inode for the kernel, whatever file the host puts
// in its place. A descriptor must not go on in the middle of another file. So here opens do
// reach the mount, and the handle is the inode number of the file that was opened.

// largestUncached is the largest file whose readers bypass the kernel's cache, which always has
// the present file. Before Linux 6.6 they cannot share a mapping of it, as is done with large data.
const largestUncached = 1 << 20

func (m *Mount) openSingleFile(flags uint32) error {
	if m.probing {
		addToReply(m, openOut{})
		return nil
	}
	reply, err := m.askAbout(m.root, remotefs.Request{Op: remotefs.Stat})
	if errors.Is(err, unix.ESTALE) || err == nil && reply.Attr.Mode&unix.S_IFMT != unix.S_IFREG {
		return unix.ENOENT
	}
	if err != nil {
		return err
	}
	m.update(m.root, reply.Attr)
	inode := reply.Attr.Inode
	out := openOut{Handle: inode, Flags: openKeepCache}
	if flags&unix.O_ACCMODE == unix.O_RDONLY && reply.Attr.Size <= largestUncached {
		out.Flags |= openDirectIO
	}
	m.singleFileOpens[inode]++
	m.postAndForget(remotefs.Request{Op: remotefs.Keep, Inode: inode})
	m.host.flush()
	addToReply(m, out)
	return nil
}

func (m *Mount) releaseSingleFile(inode uint64) {
	m.singleFileOpens[inode]--
	if m.singleFileOpens[inode] <= 0 {
		delete(m.singleFileOpens, inode)
		m.postAndForget(remotefs.Request{Op: remotefs.Release, Inode: inode})
	}
}

// openedInode returns the file that a descriptor has opened, or zero for whichever has the name.
func (m *Mount) openedInode(handle uint64) uint64 {
	if !m.options.IsFile {
		return 0
	}
	return handle
}
