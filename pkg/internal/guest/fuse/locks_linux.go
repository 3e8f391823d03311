package fuse

import (
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/openfiles"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// Each lock is also taken on the host, so that its programs and other guests obey it. The host
// never waits for a lock. The mount asks again instead, so a wait can be interrupted, and
// holds up neither other requests nor a save.
const (
	shortestLockPause = time.Millisecond
	longestLockPause  = 50 * time.Millisecond
)

// lockHolder tells when the kernel would have dropped a lock.
type lockHolder interface {
	IsAlive() bool
	Ended() <-chan struct{}
	Release()
}

// lockOwner is the kernel's name for a process or an open file description.
type lockOwner struct {
	id      uint64
	isFlock bool
}

func ownerIn(in lockIn) lockOwner {
	return lockOwner{id: in.Owner, isFlock: in.Flags&lockIsFlock != 0}
}

// heldLocks are one owner's locks on one file.
type heldLocks struct {
	owner lockOwner
	// locker is the host's name for it. The kernel reuses the owner's.
	locker uint64
	// handle is that of the descriptor that took the first of them.
	handle uint64
	holder lockHolder
	ranges lockRanges
}

// request returns the request that takes or gives up a lock on n.
func (h *heldLocks) request(n *node, lock fileLock) remotefs.Request {
	request := lock.request(remotefs.SetLock, h.owner.isFlock)
	request.Locker = h.locker
	if n.keepsAccess(h.handle, remotefs.ForWriting) {
		request.Flags |= remotefs.DespiteMode
	}
	return request
}

type lockState struct {
	// files are the nodes that have locks.
	files map[*node]bool
	// interrupted has the requests that wait for a lock, and says which have had a signal.
	interrupted map[uint64]bool
	// unlocks counts how often a lock was given up.
	unlocks uint64
	// findHolder is a field for the tests.
	findHolder func(who caller, n *node, isFlock bool) (lockHolder, error)
}

func (m *Mount) findHolder(who caller, n *node, isFlock bool) (lockHolder, error) {
	kind := openfiles.Record
	if isFlock {
		kind = openfiles.Flock
	}
	return openfiles.FindHolder(int(who.Thread), kind, m.deviceNumber, n.shownInode)
}

func (m *Mount) interrupt(unique uint64) {
	if _, isWaiting := m.locks.interrupted[unique]; isWaiting {
		m.locks.interrupted[unique] = true
		m.progress.Broadcast()
	}
}

func (m *Mount) setLock(header inHeader, n *node, in lockIn) error {
	m.locks.interrupted[header.Unique] = false
	defer delete(m.locks.interrupted, header.Unique)
	m.dropEndedLocks(n)
	held, err := m.locksOf(header.caller, n, in)
	if held == nil {
		return err
	}
	// flock gives up one type before it takes the other, so two that do so cannot deadlock.
	if held.owner.isFlock && len(held.ranges) > 0 && held.ranges[0].Type != in.Lock.Type {
		if err := m.tryLock(n, held, fileLock{End: math.MaxInt64, Type: unix.F_UNLCK}); err != nil {
			return err
		}
	}
	for pause := shortestLockPause; ; pause = min(2*pause, longestLockPause) {
		err := m.tryLock(n, held, in.Lock)
		if header.Opcode != opSetlkw || !errors.Is(err, unix.EAGAIN) {
			return err
		}
		if !m.pauseForLock(header.Unique, pause) {
			return unix.EINTR
		}
		m.dropEndedLocks(n)
	}
}

// locksOf returns the locks of a request's owner. It returns nil for an unlock if there are none.
func (m *Mount) locksOf(who caller, n *node, in lockIn) (*heldLocks, error) {
	owner := ownerIn(in)
	for _, held := range n.locks {
		if held.owner == owner {
			return held, nil
		}
	}
	if in.Lock.Type == unix.F_UNLCK {
		return nil, nil
	}
	holder, err := m.locks.findHolder(who, n, owner.isFlock)
	if err != nil {
		return nil, unix.ENOLCK
	}
	held := &heldLocks{owner: owner, locker: m.newID(), handle: in.Handle, holder: holder}
	n.locks = append(n.locks, held)
	m.locks.files[n] = true
	go func() {
		<-holder.Ended()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.dropLocks(n, held)
		m.host.flush()
	}()
	return held, nil
}

// pauseForLock waits for a time, or until a lock in the guest is given up. It reports false
// if the waiting process has had a signal.
func (m *Mount) pauseForLock(unique uint64, pause time.Duration) bool {
	unlocks := m.locks.unlocks
	m.waitAtMost(pause, func() bool { return m.locks.unlocks != unlocks || m.locks.interrupted[unique] })
	return !m.closed && !m.locks.interrupted[unique]
}

// tryLock takes or gives up a lock, or returns EAGAIN.
func (m *Mount) tryLock(n *node, held *heldLocks, lock fileLock) error {
	m.awaitTurn()
	isUnlock := lock.Type == unix.F_UNLCK
	if _, found := n.conflict(held.owner, lock); found && !isUnlock {
		return unix.EAGAIN
	}
	if !slices.Contains(n.locks, held) {
		return unix.EBADF // Another thread has closed the file.
	}
	var reply remotefs.Reply
	// No program on the host can open a file without a name, so there the guest's word is enough.
	if _, hasName := n.path(); hasName || len(held.ranges) > 0 && n.copy == nil {
		var err error
		m.mayHaveWriters = true
		reply, err = m.askAbout(n, held.request(n, lock))
		if err != nil && (hasName || !errors.Is(err, unix.ESTALE)) {
			return err
		}
	} else if n.failure != nil {
		return n.failure
	}
	if !slices.Contains(n.locks, held) {
		m.postAndForget(remotefs.Request{Op: remotefs.DropLocks, Locker: held.locker})
		return unix.EBADF
	}
	held.ranges = held.ranges.set(lock)
	if isUnlock {
		m.noteUnlock()
	} else if reply.Attr.Exists() {
		m.catchUpAfterLock(n, reply)
	}
	return nil
}

// catchUpAfterLock lets whoever has taken a lock see what its last holder has written.
func (m *Mount) catchUpAfterLock(n *node, reply remotefs.Reply) {
	m.update(n, reply.Attr)
	if reply.Has(remotefs.HasChanges) {
		dir := m.root
		if len(n.names) > 0 {
			dir = n.names[0].dir
		}
		m.catchUp(dir)
	}
	if l := m.host.link; l != nil {
		m.awaitNotices(l)
	}
}

// conflict returns a lock of another owner in the guest that is in the way.
func (n *node) conflict(owner lockOwner, wanted fileLock) (fileLock, bool) {
	for _, other := range n.locks {
		if other.owner.isFlock == owner.isFlock && other.owner != owner {
			if lock, found := other.ranges.conflict(wanted); found {
				return lock, true
			}
		}
	}
	return fileLock{}, false
}

func (m *Mount) testLock(n *node, in lockIn) error {
	m.dropEndedLocks(n)
	owner := ownerIn(in)
	lock, found := n.conflict(owner, in.Lock)
	if _, hasName := n.path(); !found && !hasName {
		lock.Type = unix.F_UNLCK
	} else if !found {
		request := in.Lock.request(remotefs.TestLock, false)
		for _, held := range n.locks {
			if held.owner == owner {
				request.Locker = held.locker
			}
		}
		reply, err := m.askAbout(n, request)
		if err != nil {
			return err
		}
		lock = lockInReply(reply)
	}
	addToReply(m, lock)
	return nil
}

func (m *Mount) dropEndedLocks(n *node) {
	for _, held := range slices.Clone(n.locks) {
		if !held.holder.IsAlive() {
			m.dropLocks(n, held)
		}
	}
}

// dropLocks does nothing if they have been dropped already.
func (m *Mount) dropLocks(n *node, held *heldLocks) {
	i := slices.Index(n.locks, held)
	if i < 0 {
		return
	}
	n.locks = slices.Delete(n.locks, i, i+1)
	if len(n.locks) == 0 {
		delete(m.locks.files, n)
		if n == m.root {
			n.failure = nil // The top of a mount cannot be given another node.
		}
	}
	held.holder.Release()
	m.postAndForget(remotefs.Request{Op: remotefs.DropLocks, Locker: held.locker})
	m.mayHaveWriters = true
	m.noteUnlock()
}

func (m *Mount) noteUnlock() {
	m.locks.unlocks++
	m.progress.Broadcast()
}

// retakeLocks takes a file's locks on a new link. If another has one of them, or has written to
// the file while it was free, its holder must not go on.
func (m *Mount) retakeLocks(p *pipeline, n *node) {
	for _, held := range n.locks {
		for _, lock := range held.ranges {
			c, err := m.callAbout(n, held.request(n, lock))
			if err != nil || c.request.Nameless {
				return
			}
			p.post(c, func(reply remotefs.Reply, err error) {
				wasWritten := n.unawaited == 0 && !sameContent(n.attr, reply.Attr)
				if n.failure == nil && (err != nil || wasWritten) {
					m.loseLocks(n)
				}
			})
		}
	}
}

func (m *Mount) loseLocks(n *node) {
	for _, held := range n.locks {
		held.ranges = nil
		m.postAndForget(remotefs.Request{Op: remotefs.DropLocks, Locker: held.locker})
	}
	m.fail(n, unix.EIO)
}
