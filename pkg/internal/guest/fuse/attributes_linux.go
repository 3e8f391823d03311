package fuse

import (
	"cmp"
	"errors"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/openfiles"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

const (
	// forever is how many seconds the kernel may cache what the host tracks.
	forever = 365 * 24 * 60 * 60
	// permissionBits is all of a mode that the host lets a guest set.
	permissionBits = 0o777 | unix.S_ISVTX
)

// describe returns n's attributes as the kernel is to show them, and for how many seconds.
func (m *Mount) describe(who caller, n *node) (out attr, seconds uint64) {
	a := n.attr
	n.shownInode = a.Inode
	out = attr{
		Inode:     a.Inode,
		Size:      a.Size,
		Blocks:    a.Blocks,
		Mode:      a.Mode,
		Links:     a.Links,
		BlockSize: 64 << 10,
	}
	out.Accessed, out.AccessedNsec = splitTime(a.Accessed)
	out.Modified, out.ModifiedNsec = splitTime(a.Modified)
	out.Changed, out.ChangedNsec = splitTime(a.Changed)
	owner := m.ownerOf(n)
	// Git and Mercurial distrust a repository of another user's. The host's belong to no
	// user of the guest, so each user is told that they are their own.
	if n.folder != nil && n.folder.isRepository && !owner.IsSet {
		out.UID = who.UID
		out.GID = who.GID
		return out, 0
	}
	out.UID = owner.UID
	out.GID = owner.GID
	if n.current {
		seconds = forever
	}
	return out, seconds
}

// noteRepository is called for each name that a folder gains.
func (m *Mount) noteRepository(dir *node, name string) {
	f := dir.folder
	has := func(name string) bool { return f.entries[name] != nil }
	switch name {
	case "HEAD", "objects", "commondir":
		if !has("HEAD") || !has("objects") && !has("commondir") {
			return
		}
	case ".git", ".hg":
	default:
		return
	}
	if !f.isRepository {
		f.isRepository = true
		m.invalidateAttributes(dir)
	}
}

// ownerOf returns n's user and group. IsSet is false if they are just the image's.
func (m *Mount) ownerOf(n *node) remotefs.Owner {
	switch {
	case n.localOwner.IsSet:
		return n.localOwner
	case n.attr.Owner.IsSet:
		return n.attr.Owner
	default:
		return remotefs.Owner{UID: uint32(m.options.UID), GID: uint32(m.options.GID)}
	}
}

// ownerToStore leaves the host's file unmarked if it is to belong to the image's user.
func (m *Mount) ownerToStore(uid, gid uint32) remotefs.Owner {
	if int(uid) == m.options.UID && int(gid) == m.options.GID {
		return remotefs.Owner{}
	}
	return remotefs.Owner{UID: uid, GID: gid, IsSet: true}
}

func (m *Mount) getattr(who caller, n *node) error {
	if err := m.refreshAttr(n); err != nil {
		return err
	}
	out, seconds := m.describe(who, n)
	addToReply(m, attrOut{AttrSeconds: seconds, Attr: out})
	return nil
}

// refreshAttr asks the host for n's attributes, unless they are current.
func (m *Mount) refreshAttr(n *node) error {
	if n.current {
		return nil
	}
	reply, err := m.askAbout(n, remotefs.Request{Op: remotefs.Stat})
	switch {
	case err == nil && n.is(reply.Attr), err == nil && n == m.root:
		m.update(n, reply.Attr)
		return nil
	case n.failure != nil || n == m.root:
		return cmp.Or(err, n.failure)
	case err != nil && !errors.Is(err, unix.ESTALE):
		return err
	}
	// The host no longer has it, but a process may, and can read what the kernel has cached.
	if len(n.names) == 0 {
		n.attr.Links = 0
	}
	return nil
}

// access answers for the host's user, whose rights every user of the guest has.
func (m *Mount) access(who caller, n *node, wanted uint32) error {
	if err := m.refreshAttr(n); err != nil {
		return err
	}
	allowed := n.attr.Mode >> 6
	if who.UID == 0 {
		allowed = unix.R_OK | unix.W_OK
		if n.folder != nil || n.attr.Mode&0o111 != 0 {
			allowed |= unix.X_OK
		}
	}
	if wanted&^allowed&(unix.R_OK|unix.W_OK|unix.X_OK) != 0 {
		return unix.EACCES
	}
	return nil
}

func (m *Mount) setattr(who caller, n *node, in setattrIn) error {
	if in.Valid&setSize != 0 {
		resize := remotefs.Request{Op: remotefs.SetSize, Offset: int64(in.Size)}
		if err := m.changeContent(who, n, in.Handle, resize); err != nil {
			return err
		}
		// The host has set the time by its own clock.
		if in.Valid&setModifiedNow != 0 {
			in.Valid &^= setModified
		}
	}
	if in.Valid&(setUID|setGID) != 0 {
		if err := m.chown(n, in); err != nil {
			return err
		}
	}
	if in.Valid&setMode != 0 {
		if err := m.chmod(who, n, in.Mode); err != nil {
			return err
		}
	}
	if in.Valid&(setAccessed|setModified) != 0 {
		if err := m.changeAttribute(n, timesRequest(in)); err != nil {
			return err
		}
	}
	if n.unawaited == 0 && in.Valid&(setSize|setUID|setGID|setMode|setAccessed|setModified) == 0 {
		if err := m.refreshAttr(n); err != nil {
			return err
		}
	}
	m.replyChangedAttr(who, n)
	return nil
}

// replyChangedAttr lets the kernel cache nothing. It would apply this reply even after a later
// notice about the file.
func (m *Mount) replyChangedAttr(who caller, n *node) {
	out, _ := m.describe(who, n)
	addToReply(m, attrOut{Attr: out})
}

func timesRequest(in setattrIn) remotefs.Request {
	request := remotefs.Request{
		Op:       remotefs.SetTimes,
		Accessed: remotefs.KeepTime,
		Modified: remotefs.KeepTime,
	}
	if in.Valid&setAccessed != 0 {
		request.Accessed = joinTime(in.Accessed, in.AccessedNsec)
	}
	if in.Valid&setModified != 0 {
		request.Modified = joinTime(in.Modified, in.ModifiedNsec)
	}
	return request
}

// joinTime returns Unix nanoseconds. They reach from the year 1678 to 2262.
func joinTime(seconds int64, nanos uint32) int64 {
	const limit = math.MaxInt64/int64(time.Second) - 1
	return time.Unix(min(max(seconds, -limit), limit), int64(nanos)).UnixNano()
}

func (m *Mount) chmod(who caller, n *node, mode uint32) error {
	const ownerRead, ownerReadWrite = 0o400, 0o600
	// An open file keeps its access whatever its mode becomes.
	if n.isRegular() && n.attr.Mode&^mode&ownerReadWrite != 0 && !n.despiteMode {
		n.despiteMode = openfiles.AccessOf(int(who.Thread), m.deviceNumber, n.shownInode) != 0
	}
	// The host cannot read the owner of a file that it cannot read.
	if n.attr.Owner.IsSet && mode&ownerRead == 0 {
		n.localOwner = m.ownerOf(n)
	}
	// The new mode may forbid the making of files.
	defer delete(m.burst.folders, n)
	return m.changeAttribute(n, remotefs.Request{Op: remotefs.SetMode, Mode: mode})
}

func (m *Mount) chown(n *node, in setattrIn) error {
	if n.unawaited == 0 {
		if err := m.refreshAttr(n); err != nil {
			return err
		}
	}
	old := m.ownerOf(n)
	wanted := remotefs.Owner{UID: old.UID, GID: old.GID, IsSet: true}
	if in.Valid&setUID != 0 {
		wanted.UID = in.UID
	}
	if in.Valid&setGID != 0 {
		wanted.GID = in.GID
	}
	if wanted.UID == old.UID && wanted.GID == old.GID {
		return nil
	}
	if n.isRegular() || n.folder != nil {
		owner := m.ownerToStore(wanted.UID, wanted.GID)
		err := m.changeAttribute(n, remotefs.Request{Op: remotefs.SetOwner, Owner: owner})
		if err != nil && !cannotStoreOwner(err) {
			return err
		}
		if err == nil && n.attr.Owner == owner {
			n.localOwner = remotefs.Owner{}
			return nil
		}
	}
	n.localOwner = wanted
	return nil
}

// cannotStoreOwner reports whether an error says that the host's file takes no extended
// attributes, or is not the host user's.
func cannotStoreOwner(err error) bool {
	return errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES)
}

// changeAttribute sends a request that leaves n's content alone.
func (m *Mount) changeAttribute(n *node, request remotefs.Request) error {
	if n.guestOnly {
		n.attr.Changed = time.Now().UnixNano()
		return applyAttribute(&n.attr, request)
	}
	if m.sendUnawaited(n, request) {
		return nil
	}
	reply, err := m.askAbout(n, request)
	if err != nil {
		return err
	}
	expected := n.attr
	_ = applyAttribute(&expected, request) // Other requests change nothing that is compared.
	// The host may have written to it just before, and that report comes too late now.
	if n.folder == nil && request.Op != remotefs.SetTimes && !sameContent(expected, reply.Attr) {
		m.invalidateContent(n)
	}
	m.adopt(n, reply.Attr, n.attr.Size)
	return nil
}

// adopt gives n the attributes that the guest's own change has left. size is what the kernel
// expects. It differs if someone else has written too, and the kernel's pages are then wrong.
func (m *Mount) adopt(n *node, attr remotefs.Attr, size uint64) {
	if n.unawaited > 0 {
		return
	}
	m.setAttr(n, attr)
	// A new server cannot report a write from before its time, and the attributes now hide it.
	isSynced := m.host.link != nil && m.host.link.synced
	if n.folder == nil && (attr.Size != size || !isSynced) {
		m.invalidateContent(n)
	}
}

func (m *Mount) readlink(n *node) error {
	reply, err := m.askAbout(n, remotefs.Request{Op: remotefs.Readlink})
	m.replyData = reply.Data
	return err
}

func (m *Mount) statfs() error {
	m.awaitTurn()
	reply, err := m.await(&call{request: remotefs.Request{Op: remotefs.Usage}})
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
		NameLength:      maxName,
	})
	return err
}
