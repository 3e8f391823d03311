package fuse

import (
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
)

// After the kernel has read a file or a folder, it no longer trusts its attributes, in case
// the time of access has changed. So a second pass over a tree would cost a request for each
// file. A listing renews those of 25 files at once, so the mount reads such folders itself.

func (m *Mount) noteRead(n *node) {
	if len(n.names) > 0 {
		dir := n.names[0].dir
		dir.folder.reads++
		m.used[dir] = true
	}
}

// usedFolder is a folder whose attributes are to be renewed.
type usedFolder struct {
	node *node
	path string
	// withFiles says that those of its files are worth renewing too.
	withFiles bool
}

// refreshUsed is called without the mutex.
func (m *Mount) refreshUsed() {
	m.mu.Lock()
	if m.closed || m.private < 0 || len(m.used) == 0 || m.host.link == nil || m.holds > 0 {
		m.mu.Unlock()
		return
	}
	folders := m.takeUsed()
	m.background.Add(1)
	defer m.background.Done()
	m.mu.Unlock()

	defer spareproc.Reserve()()
	buffer := make([]byte, 32<<10)
	for _, folder := range folders {
		fd, err := m.openPrivately(folder.path, unix.O_RDONLY)
		if err != nil {
			continue
		}
		if folder.withFiles {
			m.sendNotice(notice{node: folder.node.id, content: true})
			for n := 1; n > 0; {
				n, _ = unix.Getdents(fd, buffer)
			}
		}
		var stat unix.Stat_t
		_ = unix.Fstat(fd, &stat)
		_ = unix.Close(fd)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, folder := range folders {
		if folder.node.folder.reads == 0 {
			delete(m.used, folder.node) // Those listings were the mount's own.
		}
	}
}

// takeUsed returns the used folders that can be read without asking the host.
func (m *Mount) takeUsed() (folders []usedFolder) {
	const namesInAReply, requestsForAListing = 25, 2
	for dir := range m.used {
		f := dir.folder
		if path, hasName := dir.path(); hasName && dir.current && dir.lookups > 0 {
			withFiles := f.complete && f.reads > len(f.entries)/namesInAReply+requestsForAListing
			folders = append(folders, usedFolder{node: dir, path: path, withFiles: withFiles})
		}
		f.reads = 0
	}
	clear(m.used)
	return folders
}

// openPrivately opens a folder in the private mount, without following a link out of it.
func (m *Mount) openPrivately(path string, flags uint64) (int, error) {
	return unix.Openat2(m.private, "./"+path, &unix.OpenHow{
		Flags:   flags | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV,
	})
}
