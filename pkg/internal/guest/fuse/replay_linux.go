package fuse

import (
	"path"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/openfiles"
	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// FUSE raises inotify events only for the guest's own system calls. So for each change of the
// host's, a thread of the agent makes a call that raises the same event, and the mount answers
// that call without doing anything.

// maxReplays is how many changes may wait. inotify's own queue holds as many.
const maxReplays = 16384

// replayed is a change that waits for its events.
type replayed struct {
	remotefs.Change
	// before is the node that had the name, if one was known.
	before *node
}

type replayQueue struct {
	waiting []replayed
	running bool
	// watched is when a watcher was last found. Only the running thread uses it.
	watched time.Time
	// thread makes the calls, and is zero while none does.
	thread uint32
	step   replayStep
	// offstage is the folder of that name.
	offstage *node
}

// replayStep is the call that is being made to delete, create or rename a name.
type replayStep struct {
	dir  *node
	name string
	// ghost is what the thread is to find at the name, or nil if it is to find nothing.
	ghost *node
	// arriving is what it is to find at offstage.
	arriving *node
	// sawLookup says that the kernel has asked for the name. Otherwise it has used what it had
	// cached, and the call must fail, or the kernel would think that it has deleted a real file.
	sawLookup bool
}

// offstage is the other end of a replayed rename, from the top of the mount. Only the replaying
// thread finds its folder, so a watcher sees a file move out of its sight, or into it.
const (
	offstageFolder = ".mirage-offstage"
	offstageName   = "file"
	offstage       = offstageFolder + "/" + offstageName
)

// replayMissed raises the events of what a name has been through while no server tracked it.
// before had the attributes old, and is nil if the name was missing.
func (m *Mount) replayMissed(dir *node, name string, before *node, old, now remotefs.Attr) {
	after := dir.child(name)
	var events remotefs.Events
	switch {
	case before != after && after == nil:
		events = remotefs.Deleted
	case before != after && before == nil:
		events = remotefs.Created | remotefs.Written | remotefs.Closed
	case before != after:
		events = remotefs.Deleted | remotefs.Created | remotefs.Written | remotefs.Closed
	case after == nil || after.guestOnly || !now.Exists():
		return
	case after.folder == nil && !sameContent(old, now):
		events = remotefs.Written | remotefs.Closed
	case old.Mode != now.Mode:
		events = remotefs.AttributesChanged
	}
	if path, err := dir.pathOf(name); err == nil {
		m.queueReplay(remotefs.Change{Path: path, Attr: now, Events: events}, before)
	}
}

func (m *Mount) queueReplay(change remotefs.Change, before *node) {
	q := &m.replay
	change.Events &^= remotefs.MayBeWritten
	if change.Events == 0 || m.private < 0 || len(q.waiting) >= maxReplays {
		return
	}
	q.waiting = append(q.waiting, replayed{Change: change, before: before})
	if !q.running {
		q.running = true
		m.inBackground(m.replayAll)
	}
}

func (m *Mount) replayAll() {
	// Looking for watchers takes a while, so its answer is reused. One that is found is assumed
	// to stay. After none is found, changes pile up for a moment.
	const watchedFor, unwatchedFor = 10 * time.Second, 50 * time.Millisecond
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	q := &m.replay
	m.mu.Lock()
	defer m.mu.Unlock()
	q.thread = uint32(unix.Gettid())
	q.offstage = m.newGuestNode(unix.S_IFDIR)
	for len(q.waiting) > 0 && m.host.link != nil {
		batch := q.waiting
		q.waiting = nil
		// Whoever gets an event must find the change.
		m.awaitNotices(m.host.link)
		m.mu.Unlock()
		if time.Since(q.watched) > watchedFor && openfiles.IsWatched(m.deviceNumber) {
			q.watched = time.Now()
		}
		if time.Since(q.watched) <= watchedFor {
			release := spareproc.Reserve()
			for _, change := range batch {
				m.replayChange(change)
			}
			release()
		} else {
			time.Sleep(unwatchedFor)
		}
		m.mu.Lock()
	}
	q.thread = 0
	q.running = false
}

// replayChange runs without the mutex. It ignores errors, which mean that the name has changed
// again, and so has another report.
func (m *Mount) replayChange(change replayed) {
	events := change.Events
	isRegular := change.Attr.Mode&unix.S_IFMT == unix.S_IFREG
	if change.Path == "" {
		// The top of a mount stays, so a file that replaces it counts as a write.
		if events&remotefs.Created != 0 {
			events |= remotefs.Written | remotefs.Closed
		}
		touch(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(m.private), 0, events, isRegular)
		return
	}
	parent, name := path.Split(change.Path)
	dir, err := m.openPrivately(parent, unix.O_PATH)
	if err != nil {
		return
	}
	defer unix.Close(dir)
	// One rename can both remove the old file and bring the new one.
	isReplaced := events&remotefs.MovedHere != 0 && events&remotefs.MovedAway == 0 &&
		isRegular && change.before != nil && change.before.folder == nil
	if events&remotefs.Deleted != 0 && !isReplaced {
		m.replayDeletion(dir, change)
	}
	if events&remotefs.Created != 0 {
		m.replayCreation(dir, change, isReplaced)
		// A process in a folder of that name cannot tell where it is until that is looked up.
		var stat unix.Stat_t
		_ = unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	touch(dir, name, unix.AT_SYMLINK_NOFOLLOW, events, isRegular)
}

// touch raises the events of a write, a close or a change of attributes.
func touch(dir int, name string, follow int, events remotefs.Events, isRegular bool) {
	now := unix.Timespec{Nsec: unix.UTIME_NOW}
	if events&remotefs.Written != 0 && isRegular {
		// Setting only the time of modification raises IN_MODIFY.
		_ = unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, now}, follow)
	}
	if events&remotefs.AttributesChanged != 0 {
		_ = unix.UtimesNanoAt(dir, name, []unix.Timespec{now, now}, follow)
	}
	if events&remotefs.Closed == 0 || !isRegular {
		return
	}
	flags := unix.O_WRONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	if follow == unix.AT_SYMLINK_NOFOLLOW {
		flags |= unix.O_NOFOLLOW
	}
	if fd, err := unix.Openat(dir, name, flags, 0); err == nil {
		_ = unix.Close(fd)
	}
}

// ghostOf returns a node for the kernel to remove in place of before, which may be nil.
func (m *Mount) ghostOf(before *node) *node {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case before != nil && before.folder != nil:
		// The kernel would never let the folder itself be used again.
		return m.newGuestNode(unix.S_IFDIR)
	case before != nil && before.lookups > 0 && len(before.names) == 0:
		// Removing the old file itself tells those who watch that, and not its folder.
		return before
	default:
		return m.newGuestNode(unix.S_IFREG)
	}
}

func (m *Mount) replayDeletion(dir int, change replayed) {
	ghost := m.ghostOf(change.before)
	m.replayOnName(change.Path, replayStep{ghost: ghost}, func(name string) error {
		switch {
		case change.Events&remotefs.MovedAway != 0:
			return unix.Renameat(dir, name, m.private, offstage)
		case ghost.folder != nil:
			return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		default:
			return unix.Unlinkat(dir, name, 0)
		}
	})
}

func (m *Mount) replayCreation(dir int, change replayed, isReplaced bool) {
	kind := change.Attr.Mode & unix.S_IFMT
	var step replayStep
	if isReplaced {
		step.ghost = m.ghostOf(change.before)
	}
	if change.Events&remotefs.MovedHere != 0 {
		m.mu.Lock()
		step.arriving = m.newGuestNode(kind)
		m.mu.Unlock()
	}
	m.replayOnName(change.Path, step, func(name string) error {
		switch {
		case step.arriving != nil:
			return unix.Renameat(m.private, offstage, dir, name)
		case kind == unix.S_IFDIR:
			return unix.Mkdirat(dir, name, 0)
		case kind == unix.S_IFLNK:
			return unix.Symlinkat("target", dir, name)
		default:
			return unix.Mknodat(dir, name, kind, 0)
		}
	})
}

// replayOnName makes a call that deletes, creates or renames a name. It tries again if another
// process has had the kernel cache that name meanwhile.
func (m *Mount) replayOnName(changed string, step replayStep, systemCall func(name string) error) {
	const tries = 3
	parent, name := path.Split(changed)
	step.name = name
	for range tries {
		m.mu.Lock()
		dir := m.folderAt(parent)
		if dir == nil || m.isReserved(dir, name) {
			m.mu.Unlock()
			return
		}
		step.dir = dir
		m.replay.step = step
		m.mu.Unlock()
		m.sendNotice(notice{node: dir.id, name: name})
		err := systemCall(name)
		m.mu.Lock()
		sawLookup := m.replay.step.sawLookup
		m.replay.step = replayStep{}
		m.mu.Unlock()
		if err == nil || sawLookup {
			return
		}
	}
}

// replyGhost answers a lookup with a node, or with its absence, that the kernel must not cache.
func (m *Mount) replyGhost(who caller, ghost *node) error {
	if ghost == nil {
		return unix.ENOENT
	}
	out := m.entryOf(who, &entry{node: ghost})
	out.AttrSeconds = 0
	out.Attr.Links = 1
	addToReply(m, out)
	return nil
}

// answerReplay answers the requests of the replaying thread. None of them reaches the host
// as a change.
func (m *Mount) answerReplay(header inHeader, n *node, args arguments) error {
	step := &m.replay.step
	switch header.Opcode {
	case opLookup:
		switch name := args.name(); {
		case n == step.dir && name == step.name:
			step.sawLookup = true
			return m.replyGhost(header.caller, step.ghost)
		case n == m.root && name == offstageFolder:
			return m.replyGhost(header.caller, m.replay.offstage)
		case n == m.replay.offstage:
			return m.replyGhost(header.caller, step.arriving)
		default:
			return m.lookup(header.caller, n, name)
		}
	case opUnlink, opRmdir, opRename:
		if !step.sawLookup {
			return unix.EAGAIN
		}
		return nil
	case opMknod, opMkdir, opSymlink:
		e := n.folder.entries[step.name]
		if e == nil || e.departed {
			return unix.ESTALE
		}
		addToReply(m, m.entryOf(header.caller, e))
		return nil
	case opSetattr:
		if err := m.refreshAttr(n); err != nil {
			return err
		}
		m.replyChangedAttr(header.caller, n)
		return nil
	case opGetattr, opGetxattr, opAccess, opOpen:
		return m.dispatch(header, n, &args)
	default:
		return unix.EPERM
	}
}
