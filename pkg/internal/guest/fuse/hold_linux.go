package fuse

import (
	"context"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// maxSearched is how many entries of a mount are searched for files' other names.
const maxSearched = 20_000

// Hold readies the mount for the loss of the host's descriptors. When it returns, every request
// has had its reply, and each open file has a name by which to open it again, or a copy in the
// guest. The mount then sends no request until ctx ends, so that no further file loses its name.
func (m *Mount) Hold(ctx context.Context) error {
	m.keepOpenFiles()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holds++
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.holds--
		m.progress.Broadcast()
	})
	m.waitUntil(func() bool { return m.host.lasting == 0 || ctx.Err() != nil })
	if err := ctx.Err(); err != nil {
		return err
	}
	return m.preserveOpenFiles(ctx)
}

// askDespiteHold is askAbout without the wait for a turn. It fails if the link breaks.
func (m *Mount) askDespiteHold(n *node, request remotefs.Request) (remotefs.Reply, error) {
	c, err := m.callAbout(n, request)
	if err != nil {
		return remotefs.Reply{}, err
	}
	return m.awaitOnLink(c)
}

func (m *Mount) awaitOnLink(c *call) (remotefs.Reply, error) {
	c.only = m.host.link
	if c.only == nil {
		return remotefs.Reply{}, errLinkBroke
	}
	return m.await(c)
}

// preserveOpenFiles finds another name for each open file that has lost its own, or else copies
// the file to the guest.
func (m *Mount) preserveOpenFiles(ctx context.Context) error {
	unnamed := m.unnamedFiles()
	found := m.findInodes(ctx, unnamed)
	for _, n := range unnamed {
		if n.keptFor == 0 {
			continue // It has been closed meanwhile.
		}
		n.otherPath = found[n.attr.Inode]
		if n.otherPath != "" {
			continue
		}
		// The file has a name outside the mount. Writing to a copy would lose data
		// silently, so the file gets ESTALE once the host no longer keeps it.
		if n.attr.Links > 0 && n.keptFor&remotefs.ForWriting != 0 {
			continue
		}
		if err := m.moveToGuest(ctx, n); err != nil {
			return errdefs.New(errdefs.From(err).Code,
				"the deleted file %q in %s is still open, "+
					"and its %d bytes could not be copied to the guest's disk: %w",
				n.lastName, m.options.Dir, n.attr.Size, err).
				WithHint("End the process that has it open, or make room on the guest's disk.")
		}
	}
	return nil
}

// unnamedFiles returns the open files that cannot be opened again by name, with their
// attributes brought up to date.
func (m *Mount) unnamedFiles() (unnamed []*node) {
	if len(m.kept) == 0 || m.host.link == nil {
		return nil
	}
	// The host may have deleted or renamed one a moment ago.
	m.check(m.host.link, remotefs.Request{Op: remotefs.CheckAll})
	for _, n := range slices.Collect(maps.Keys(m.kept)) {
		if _, hasName := n.path(); hasName {
			continue
		}
		n.otherPath = ""
		reply, err := m.askDespiteHold(n, remotefs.Request{Op: remotefs.Stat})
		if err == nil {
			m.update(n, reply.Attr)
			unnamed = append(unnamed, n)
		}
	}
	return unnamed
}

// findInodes returns other paths in the mount for those files that still have a
// link somewhere. It searches the top folders first.
func (m *Mount) findInodes(ctx context.Context, unnamed []*node) map[uint64]string {
	wanted := map[uint64]bool{}
	for _, n := range unnamed {
		if n.attr.Links > 0 {
			wanted[n.attr.Inode] = true
		}
	}
	found := map[uint64]string{}
	folders := []string{""}
	searched := 0
	for len(folders) > 0 && len(found) < len(wanted) && searched < maxSearched && ctx.Err() == nil {
		folder := folders[0]
		folders = folders[1:]
		entries := m.readFolder(folder)
		searched += len(entries)
		for _, entry := range entries {
			if entry.Attr.Mode&unix.S_IFMT == unix.S_IFDIR {
				folders = append(folders, path.Join(folder, entry.Name))
			} else if wanted[entry.Attr.Inode] {
				found[entry.Attr.Inode] = path.Join(folder, entry.Name)
			}
		}
	}
	return found
}

// readFolder returns the entries of a folder, as far as it can be listed.
func (m *Mount) readFolder(path string) (entries []remotefs.Entry) {
	request := remotefs.Request{Op: remotefs.List, Path: path}
	for len(entries) < maxSearched {
		reply, _ := m.awaitOnLink(&call{request: request})
		page, _ := reply.Entries()
		entries = append(entries, page...)
		if !reply.More || len(page) == 0 {
			break
		}
		request.Data = []byte(page[len(page)-1].Name)
	}
	return entries
}

// moveToGuest replaces the host's file with a copy in the guest.
func (m *Mount) moveToGuest(ctx context.Context, n *node) error {
	local, err := newLocalFile(m.options.CopyDir, n.attr)
	if err != nil {
		return err
	}
	err = local.fill(ctx, func(request remotefs.Request) (remotefs.Reply, error) {
		if n.keptFor == 0 {
			return remotefs.Reply{}, nil // It has been closed, or copied by another request.
		}
		return m.askDespiteHold(n, request)
	})
	if n.keptFor == 0 {
		local.close()
		return nil
	}
	if err != nil {
		local.close()
		return err
	}
	m.release(n)
	m.unindex(n)
	n.copy = local
	return nil
}

// copyIfDeleted lets the guest write to a file that has no name anywhere.
func (m *Mount) copyIfDeleted(n *node) error {
	reply, err := m.askAbout(n, remotefs.Request{Op: remotefs.Stat})
	if err != nil || reply.Attr.Links > 0 {
		return unix.ESTALE
	}
	m.update(n, reply.Attr)
	return m.moveToGuest(context.Background(), n)
}

// moveToHost turns the copy of a temporary file into one of the host's again, so that it can
// be given a name in dir.
func (m *Mount) moveToHost(n, dir *node) error {
	local := n.copy
	reply, err := m.askAbout(dir, remotefs.Request{
		Op:    remotefs.CreateTemporary,
		Mode:  local.attr.Mode,
		Owner: local.attr.Owner,
	})
	if err != nil {
		return err
	}
	temporary := newNode(m.newID(), reply.Attr)
	for offset := int64(0); offset < int64(local.attr.Size); offset += maxTransfer {
		read := remotefs.Request{Op: remotefs.Read, Offset: offset, Size: maxTransfer}
		piece, err := local.answer(read)
		if err == nil {
			write := remotefs.Request{Op: remotefs.Write, Offset: offset, Data: piece.Data}
			_, err = m.askAbout(temporary, write)
		}
		if err != nil {
			m.postAndForget(remotefs.Request{Op: remotefs.Release, Inode: reply.Attr.Inode})
			return err
		}
	}
	local.close()
	n.copy = nil
	n.attr.Inode = reply.Attr.Inode
	m.setKept(n, remotefs.ForReading|remotefs.ForWriting)
	return nil
}
