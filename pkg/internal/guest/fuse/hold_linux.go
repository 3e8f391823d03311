package fuse

import (
	"context"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// maxSearched is how many entries of a mount are searched for files' other names.
const maxSearched = 20_000

// Hold readies the mount for the loss of the host's handles. When it returns, each
// open file has a name by which to open it again, or a copy in the guest. The mount
// then takes no request until ctx ends, so that no further file loses its name.
func (m *Mount) Hold(ctx context.Context) error {
	select {
	case m.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := m.preserveOpenFiles(ctx)
	context.AfterFunc(ctx, func() { <-m.turn })
	return err
}

// unnamedFile is an open file to which its name no longer leads.
type unnamedFile struct {
	node *node
	// open is one of the node's files that has a handle, and attr what that showed.
	open *file
	attr remotefs.Attr
}

// preserveOpenFiles finds another name for each open file that has lost its own, or else copies
// the file to the guest.
func (m *Mount) preserveOpenFiles(ctx context.Context) error {
	unnamed := m.unnamedFiles()
	found := m.findInodes(ctx, unnamed)
	for _, lost := range unnamed {
		lost.node.otherPath = found[lost.attr.Inode]
		if lost.node.otherPath != "" {
			continue
		}
		// The file has a name outside the mount. Writing to a copy would lose data
		// silently, so the file gets ESTALE once its handle has gone.
		if lost.attr.Links > 0 && slices.ContainsFunc(lost.node.files, (*file).isWritable) {
			continue
		}
		if err := m.moveToGuest(ctx, lost); err != nil {
			return errdefs.New(errdefs.From(err).Code,
				"the deleted file %q in %s is still open, "+
					"and its %d bytes could not be copied to the guest's disk: %w",
				lost.node.name, m.options.Dir, lost.attr.Size, err).
				WithHint("End the process that has it open, or make room on the guest's disk.")
		}
	}
	return nil
}

func (f *file) isWritable() bool { return f.access&remotefs.ForWriting != 0 }

// unnamedFiles returns the open files that cannot be opened again by name. It asks the host,
// where a file may have been deleted or renamed without the guest's knowledge.
func (m *Mount) unnamedFiles() (unnamed []unnamedFile) {
	checked := map[*node]bool{}
	for _, f := range m.files {
		n := f.node
		if checked[n] || n.local != nil {
			continue
		}
		open, err := m.askByHandle(f, remotefs.Request{Op: remotefs.Stat})
		if err != nil {
			continue // It is stale already.
		}
		checked[n] = true
		if open.Attr.Links == 0 || !m.isReachable(n) {
			unnamed = append(unnamed, unnamedFile{node: n, open: f, attr: open.Attr})
		}
	}
	return unnamed
}

func (m *Mount) isReachable(n *node) bool {
	path, err := n.reopenPath()
	if err != nil {
		return false
	}
	reply, err := m.host.ask(remotefs.Request{Op: remotefs.Stat, Path: path})
	return err == nil && n.is(reply.Attr)
}

// findInodes returns other paths in the mount for those files that still have a
// link somewhere. It searches the top folders first.
func (m *Mount) findInodes(ctx context.Context, unnamed []unnamedFile) map[uint64]string {
	wanted := map[uint64]bool{}
	for _, lost := range unnamed {
		if lost.attr.Links > 0 {
			wanted[lost.attr.Inode] = true
		}
	}
	found := map[uint64]string{}
	folders := []string{""}
	searched := 0
	for len(folders) > 0 && len(found) < len(wanted) && searched < maxSearched && ctx.Err() == nil {
		folder := folders[0]
		folders = folders[1:]
		entries, _ := m.readFolder(folder) // What cannot be listed is passed over.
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

// moveToGuest replaces the host's file with a copy in the guest, and closes the host's handles.
func (m *Mount) moveToGuest(ctx context.Context, lost unnamedFile) error {
	local, err := newLocalFile(m.options.CopyDir, lost.attr)
	if err != nil {
		return err
	}
	err = local.fill(ctx, func(request remotefs.Request) (remotefs.Reply, error) {
		return m.askByHandle(lost.open, request)
	})
	if err != nil {
		local.close()
		return err
	}
	lost.node.dropName()
	lost.node.local = local
	for _, f := range lost.node.files {
		_ = m.closeHandle(f)
	}
	return nil
}

// closeLocalFiles frees the copies of a mount that has ended.
func (m *Mount) closeLocalFiles() {
	m.turn <- struct{}{}
	defer func() { <-m.turn }()
	for _, f := range m.files {
		if f.node.local != nil {
			f.node.local.close()
			f.node.local = nil
		}
	}
}
