package fuse

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

func (m *Mount) create(who caller, dir *node, in createIn, name string) error {
	if err := m.createFile(who, dir, in, name); err != nil {
		return err
	}
	addToReply(m, openOut{Handle: createdHandle, Flags: openKeepCache})
	return nil
}

func (m *Mount) createFile(who caller, dir *node, in createIn, name string) error {
	if err := m.burst.takeFailure(); err != nil {
		return err
	}
	request := remotefs.Request{Op: remotefs.CreateFile, Flags: createFlags(in.Flags), Mode: in.Mode}
	m.mayHaveWriters = true
	if m.createUnawaited(who, dir, name, request) {
		return nil
	}
	n, reply, err := m.makeName(who, dir, name, request)
	if err != nil {
		return err
	}
	// Creating a file that exists may truncate it.
	delete(m.prefetched, n)
	m.burst.noteCreation(n, reply.Has(remotefs.Roomy))
	return nil
}

// createFlags translates the flags of open(2).
func createFlags(flags uint32) uint32 {
	out := remotefs.Create
	if flags&unix.O_ACCMODE != unix.O_WRONLY {
		out |= remotefs.ForReading
	}
	if flags&unix.O_ACCMODE != unix.O_RDONLY {
		out |= remotefs.ForWriting
		if flags&unix.O_TRUNC != 0 {
			out |= remotefs.Truncate
		}
	}
	if flags&unix.O_EXCL != 0 {
		out |= remotefs.Exclusive
	}
	return out
}

// rights returns the flag that lets root change a folder whatever its mode, as tar expects.
func (c caller) rights() uint32 {
	if c.UID == 0 {
		return remotefs.DespiteFolderMode
	}
	return 0
}

// makeName has the host make a file, a folder or a link, and puts its entry in the reply.
func (m *Mount) makeName(
	who caller, dir *node, name string, request remotefs.Request,
) (*node, remotefs.Reply, error) {
	request.Owner = m.ownerToStore(who.UID, who.GID)
	request.Flags |= who.rights()
	reply, err := m.askIn(dir, name, request)
	if err != nil {
		return nil, reply, m.catchUpAfter(err, dir)
	}
	n := m.enter(dir, name, reply.Attr)
	// The host stores no owner for a link, or on a disk without extended attributes.
	isNew := n.lookups == 0 && (!n.isRegular() || reply.Attr.Size == 0)
	if isNew && !reply.Attr.Owner.IsSet {
		n.localOwner = request.Owner
	}
	m.replyNewName(who, dir, name)
	return n, reply, nil
}

// replyNewName tells the kernel of a name that the guest has made.
func (m *Mount) replyNewName(who caller, dir *node, name string) {
	e := dir.folder.entries[name]
	m.noteOwnChange(dir, e.tracked)
	out := m.entryOf(who, e)
	out.AttrSeconds = 0 // as in replyChangedAttr
	addToReply(m, out)
}

// noteOwnChange is for a folder whose names the guest has changed. The kernel drops its
// attributes and its listing by itself.
func (m *Mount) noteOwnChange(dir *node, isTracked bool) {
	dir.current = false
	if !isTracked && dir.folder.complete {
		m.distrustListing(dir)
	}
}

// catchUpAfter returns the error of a change to a folder. If that shows that the guest's idea
// of the folder is out of date, it first corrects that, so that the program's next look agrees.
func (m *Mount) catchUpAfter(err error, dirs ...*node) error {
	if hostfs.IsMissing(err) || errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ESTALE) {
		for _, dir := range dirs {
			m.catchUp(dir)
		}
	}
	return err
}

func (m *Mount) mkdir(who caller, dir *node, mode uint32, name string) error {
	n, reply, err := m.makeName(who, dir, name, remotefs.Request{Op: remotefs.Mkdir, Mode: mode})
	// The host may have put a file in its place at once.
	if err == nil && reply.Attr.Tracked && n.folder != nil {
		n.folder.complete = true
		n.folder.hasExactNames = reply.Has(remotefs.ExactNames)
		m.burst.noteCreation(n, reply.Has(remotefs.Roomy))
	}
	return err
}

func (m *Mount) symlink(who caller, dir *node, name, target string) error {
	request := remotefs.Request{Op: remotefs.Symlink, Data: []byte(target)}
	_, _, err := m.makeName(who, dir, name, request)
	return err
}

// mknod keeps pipes and sockets in the guest. Their data never passes through a file system,
// so they need only a name.
func (m *Mount) mknod(who caller, dir *node, mode uint32, name string) error {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return m.createFile(who, dir, createIn{Flags: unix.O_EXCL, Mode: mode}, name)
	case unix.S_IFIFO, unix.S_IFSOCK:
		n := m.newGuestNode(mode)
		n.attr.Owner = m.ownerToStore(who.UID, who.GID)
		n.guestOnly = true
		m.setName(dir, name, n).tracked = true
		m.replyNewName(who, dir, name)
		return nil
	default:
		return unix.EPERM
	}
}

// guestInode marks the inode number of a node that the host does not have.
const guestInode = 1 << 62

func (m *Mount) newGuestNode(mode uint32) *node {
	id := m.newID()
	now := time.Now().UnixNano()
	return newNode(id, remotefs.Attr{
		Inode:    guestInode | id,
		Mode:     mode,
		Links:    1,
		Accessed: now,
		Modified: now,
		Changed:  now,
		Tracked:  true,
	})
}

func (m *Mount) tmpfile(who caller, dir *node, in createIn) error {
	request := remotefs.Request{
		Op:    remotefs.CreateTemporary,
		Mode:  in.Mode,
		Owner: m.ownerToStore(who.UID, who.GID),
	}
	reply, err := m.askAbout(dir, request)
	if err != nil {
		return err
	}
	m.mayHaveWriters = true
	n := m.nodeFor(reply.Attr)
	m.setKept(n, remotefs.ForReading|remotefs.ForWriting)
	addToReply(m, m.entryOf(who, &entry{node: n}))
	addToReply(m, openOut{Handle: createdHandle, Flags: openKeepCache})
	return nil
}

func (m *Mount) link(who caller, dir, n *node, name string) error {
	if n == nil {
		return unix.ESTALE
	}
	if n.guestOnly {
		n.attr.Links++
		m.setName(dir, name, n).tracked = true
		m.replyNewName(who, dir, name)
		return nil
	}
	if n.copy != nil {
		if err := m.moveToHost(n, dir); err != nil {
			return err
		}
	}
	m.awaitTurn()
	// A temporary file has no path, and is found by its inode.
	existing, _ := n.path()
	request := remotefs.Request{Op: remotefs.Link, Data: []byte(existing), Inode: n.attr.Inode}
	request.Flags = who.rights()
	reply, err := m.askIn(dir, name, request)
	if err != nil {
		return m.catchUpAfter(err, dir)
	}
	m.adopt(n, reply.Attr, n.attr.Size)
	if n.isRegular() {
		m.files[n.attr.Inode] = n
	}
	m.setName(dir, name, n).tracked = reply.Attr.Tracked
	m.replyNewName(who, dir, name)
	return nil
}

func (m *Mount) remove(who caller, dir *node, name string, op remotefs.Op) error {
	m.awaitTurn()
	n := dir.child(name)
	if holdsGuestOnly(n) || m.isReserved(dir, name) && op == remotefs.Rmdir {
		return unix.ENOTEMPTY
	}
	if n == nil || !n.guestOnly {
		if _, err := m.askToRemove(dir, name, remotefs.Request{Op: op, Flags: who.rights()}, n); err != nil {
			return m.catchUpAfter(err, dir)
		}
	}
	m.dropOwnName(dir, name)
	return nil
}

// holdsGuestOnly reports whether n, which may be nil, is a folder with a pipe or a socket in it.
func holdsGuestOnly(n *node) bool {
	if n != nil && n.folder != nil {
		for _, e := range n.folder.entries {
			if e.node.guestOnly {
				return true
			}
		}
	}
	return false
}

// askToRemove sends an Unlink, Rmdir or Rename of a name in dir. loser is the node that will
// lose its name, or nil. A process may have that open, so the host keeps it.
func (m *Mount) askToRemove(
	dir *node, name string, request remotefs.Request, loser *node,
) (reply remotefs.Reply, err error) {
	request.Path, err = dir.pathOf(name)
	if err != nil {
		return reply, err
	}
	if loser != nil && loser.isRegular() && len(loser.names) == 1 {
		request.Flags |= remotefs.KeepRemoved
		request.Inode = loser.attr.Inode
	}
	// Other rules may hold for a folder at another path.
	if request.Op == remotefs.Rename {
		m.burst.folders = nil
	}
	m.renames++
	reply, err = m.await(&call{request: request})
	m.renames--
	if reply.Has(remotefs.Kept) {
		m.setKept(loser, loser.keptFor|remotefs.ForReading)
		if loser.lookups == 0 {
			m.release(loser)
		}
	}
	return reply, err
}

// dropOwnName removes a name that the guest has taken from its file.
func (m *Mount) dropOwnName(dir *node, name string) {
	n := dir.child(name)
	m.removeName(dir, name)
	// A pipe or a socket may have covered a file of the host's.
	m.noteOwnChange(dir, n == nil || !n.guestOnly)
	if n != nil {
		n.loseLink()
	}
}

// loseLink is for a file from which the guest has taken a name. The kernel counts by itself.
func (n *node) loseLink() {
	n.current = n.guestOnly
	n.attr.Links -= min(n.attr.Links, 1)
	if n.guestOnly {
		n.attr.Changed = time.Now().UnixNano()
	}
}

// pathEnd is a name in a folder, and the node that has it or nil.
type pathEnd struct {
	dir  *node
	name string
	node *node
}

func (e pathEnd) isOnHost() bool { return e.node != nil && !e.node.guestOnly }

func (m *Mount) rename(dir *node, in rename2In, name, newName string) error {
	newDir := m.nodes[in.NewDir]
	if newDir == nil {
		return unix.ESTALE
	}
	if in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return unix.EINVAL
	}
	m.awaitTurn()
	from := pathEnd{dir: dir, name: name, node: dir.child(name)}
	to := pathEnd{dir: newDir, name: newName, node: newDir.child(newName)}
	isExchange := in.Flags&unix.RENAME_EXCHANGE != 0
	switch {
	case from.node == nil || isExchange && to.node == nil:
		return unix.ESTALE // The kernel has not yet had the notice.
	case from.node.contains(newDir) || isExchange && to.node.contains(dir):
		return unix.EINVAL // The kernel has not yet followed a folder that the host has moved.
	case m.isReserved(dir, name) || m.isReserved(newDir, newName):
		return unix.EBUSY
	case !isExchange && holdsGuestOnly(to.node):
		return unix.ENOTEMPTY
	}
	reply, err := m.renameOnHost(from, to, in.Flags)
	if err != nil {
		return m.catchUpAfter(err, dir, newDir)
	}
	m.moveNames(from, to, isExchange, reply.Attr)
	return nil
}

// renameOnHost does the host's part of a rename, which is less if a pipe or a socket has a part.
func (m *Mount) renameOnHost(from, to pathEnd, flags uint32) (reply remotefs.Reply, err error) {
	isExchange := flags&unix.RENAME_EXCHANGE != 0
	request := remotefs.Request{Op: remotefs.Rename}
	var loser *node
	switch {
	case !from.isOnHost() && !to.isOnHost():
		return reply, nil
	case !from.isOnHost() && !isExchange:
		return m.askToRemove(to.dir, to.name, remotefs.Request{Op: remotefs.Unlink}, to.node)
	case !from.isOnHost():
		from, to = to, from
	case isExchange && to.isOnHost():
		request.Flags = remotefs.Exchange
	case flags&unix.RENAME_NOREPLACE != 0:
		request.Flags = remotefs.Exclusive
	default:
		loser = to.node
	}
	newPath, err := to.dir.pathOf(to.name)
	if err != nil {
		return reply, err
	}
	request.Data = []byte(newPath)
	return m.askToRemove(from.dir, from.name, request, loser)
}

// moveNames repeats a rename in the mount's tree. moved is what the host has at the new name.
func (m *Mount) moveNames(from, to pathEnd, isExchange bool, moved remotefs.Attr) {
	replaced := to.dir.child(to.name)
	// A report may have come between the request and the reply. Then the kernel is moving
	// other files than the host did, and both names must be asked for again.
	if from.dir.child(from.name) != from.node || isExchange && replaced != to.node {
		for _, end := range []pathEnd{from, to} {
			m.learnAbsence(end.dir, end.name, false)
			m.invalidateName(end.dir, end.name)
			m.noteOwnChange(end.dir, false)
		}
		return
	}
	m.place(from.node, to, moved)
	if isExchange {
		m.place(to.node, from, remotefs.Attr{})
		return
	}
	m.removeName(from.dir, from.name)
	// A pipe or a socket may have covered a file of the host's.
	m.noteOwnChange(from.dir, !from.node.guestOnly)
	if replaced != nil {
		replaced.loseLink()
	}
}

// place gives n the name to which the guest has moved it. attr is zero if the host has not said
// what it has there.
func (m *Mount) place(n *node, end pathEnd, attr remotefs.Attr) {
	isTracked := n.guestOnly || attr.Tracked && n.is(attr)
	m.setName(end.dir, end.name, n).tracked = isTracked
	m.noteOwnChange(end.dir, isTracked)
	switch {
	case n.guestOnly:
		n.attr.Changed = time.Now().UnixNano()
	case !isTracked:
		// The kernel has moved the name with its time limit.
		m.invalidateName(end.dir, end.name)
		m.distrustAttributes(n)
	case sameContent(n.attr, attr):
		m.adopt(n, attr, n.attr.Size)
	default:
		m.update(n, attr)
	}
}
