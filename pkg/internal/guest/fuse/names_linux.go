package fuse

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

func (m *Mount) lookup(dir *node, name string) error {
	return m.replyEntry(dir, name, remotefs.Request{Op: remotefs.Stat})
}

// replyEntry sends a request about a name in dir, and tells the kernel of the file that has it.
func (m *Mount) replyEntry(dir *node, name string, request remotefs.Request) error {
	reply, err := m.askByName(dir, name, request)
	if err != nil {
		return err
	}
	addToReply(m, m.enter(dir, name, reply.Attr))
	return nil
}

func (m *Mount) mkdir(dir *node, mode uint32, name string) error {
	m.changes++
	return m.replyEntry(dir, name, remotefs.Request{Op: remotefs.Mkdir, Mode: mode})
}

func (m *Mount) symlink(dir *node, name, target string) error {
	m.changes++
	return m.replyEntry(dir, name, remotefs.Request{Op: remotefs.Symlink, Data: []byte(target)})
}

func (m *Mount) link(dir, existing *node, name string) error {
	m.changes++
	from, err := existing.path("")
	if err != nil {
		return err
	}
	request := remotefs.Request{Op: remotefs.Link, Data: []byte(from)}
	if err := m.replyEntry(dir, name, request); err != nil {
		return err
	}
	m.invalidate(existing.id)
	return nil
}

func (m *Mount) remove(dir *node, name string, op opcode) error {
	m.changes++
	request := remotefs.Request{Op: remotefs.Unlink}
	if op == opRmdir {
		request.Op = remotefs.Rmdir
	}
	if err := m.askToRemoveName(dir, name, request, dir.children[name]); err != nil {
		return err
	}
	dir.children[name].dropName()
	return nil
}

func (m *Mount) rename(dir, newDir *node, name, newName string) error {
	m.changes++
	to, err := newDir.path(newName)
	if err != nil {
		return err
	}
	request := remotefs.Request{Op: remotefs.Rename, Data: []byte(to)}
	if err := m.askToRemoveName(dir, name, request, newDir.children[newName]); err != nil {
		return err
	}
	if moved := dir.children[name]; moved != nil {
		moved.dropName()
		newDir.setChild(newName, moved)
	}
	return nil
}

func (m *Mount) readlink(n *node) error {
	reply, err := m.askByName(n, "", remotefs.Request{Op: remotefs.Readlink})
	m.reply = append(m.reply, reply.Data...)
	return staleIfMissing(err)
}

func (m *Mount) getattr(n *node) error {
	return m.replyAttr(n, n.anyFile(), remotefs.Request{Op: remotefs.Stat})
}

// setattr accepts a change of owner and ignores it, so that tar and cp -a work.
func (m *Mount) setattr(n *node, in setattrIn) error {
	m.changes++
	open := n.anyFile()
	if in.Valid&setSize != 0 {
		var writable *file
		if in.Valid&setByHandle != 0 {
			writable = m.files[in.Handle]
		}
		request := remotefs.Request{Op: remotefs.SetSize, Offset: int64(in.Size)}
		if _, err := m.askAboutNode(n, writable, request); err != nil {
			return err
		}
	}
	if in.Valid&setMode != 0 {
		request := remotefs.Request{Op: remotefs.SetMode, Mode: in.Mode}
		if _, err := m.askAboutNode(n, open, request); err != nil {
			return err
		}
	}
	// The last request brings the attributes for the reply. It also sets the times, if asked.
	last := remotefs.Request{
		Op:       remotefs.Stat,
		Accessed: remotefs.KeepTime,
		Modified: remotefs.KeepTime,
	}
	if in.Valid&setAccessed != 0 {
		last.Op = remotefs.SetTimes
		last.Accessed = time.Unix(in.Accessed, int64(in.AccessedNsec)).UnixNano()
	}
	if in.Valid&setModified != 0 {
		last.Op = remotefs.SetTimes
		last.Modified = time.Unix(in.Modified, int64(in.ModifiedNsec)).UnixNano()
	}
	return m.replyAttr(n, open, last)
}

func (m *Mount) replyAttr(n *node, open *file, request remotefs.Request) error {
	hostAttr, err := m.askAboutNode(n, open, request)
	if err != nil {
		return err
	}
	addToReply(m, attrOut{AttrSeconds: cacheSeconds, Attr: m.reportAttr(n, hostAttr)})
	return nil
}

// askAboutNode sends a request about n itself. It goes through open, if that is not
// nil, because an open file may have lost its name.
func (m *Mount) askAboutNode(n *node, open *file, request remotefs.Request) (remotefs.Attr, error) {
	if open != nil {
		reply, err := m.askByHandle(open, request)
		return reply.Attr, err
	}
	reply, err := m.askByName(n, "", request)
	if err == nil && !n.is(reply.Attr) {
		err = unix.ESTALE
	}
	return reply.Attr, staleIfMissing(err)
}

func (m *Mount) statfs() error {
	reply, err := m.host.ask(remotefs.Request{Op: remotefs.Usage})
	if err != nil {
		return err
	}
	const block = 4096
	disk, err := reply.Capacity()
	addToReply(m, statfsOut{
		Blocks:          disk.Bytes / block,
		FreeBlocks:      disk.FreeBytes / block,
		AvailableBlocks: disk.FreeBytes / block,
		Files:           disk.Files,
		FreeFiles:       disk.FreeFiles,
		BlockSize:       block,
		FragmentSize:    block,
		NameLength:      255,
	})
	return err
}
