package fuse

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// A program that unpacks a tree makes each file, writes it, and sets its times, owner and
// mode. Waiting for the host five times would be most of its work. So during such a burst it
// does not wait where the host has said that it expects no failure: for small writes to a new
// file, and for files with ordinary names in a new folder.
//
// This is not the kernel's write-back cache. Each request is sent within milliseconds, in
// order, as the program made it, and a command or a save ends only when all are answered.

const (
	// burstFiles is how many files and folders make a burst, each within burstPause of the last.
	burstFiles = 16
	burstPause = 100 * time.Millisecond
	// burstBytes is how much of a file is written without waiting.
	burstBytes = 64 << 10
)

// burst follows the creation of files and folders.
type burst struct {
	files   int
	created time.Time
	// recent are the latest files, if the host expects that small writes to them will succeed.
	recent [8]*node
	// folders are the new ones that take ordinary names.
	folders map[*node]bool
	// unconfirmed counts the files whose creation has not been answered.
	unconfirmed int
	// failure is the error of a request that nobody waited for. The program cannot be told at
	// that call, so the next creation or fsync fails in its place. The host logs it too.
	failure error
}

func (b *burst) end() {
	*b = burst{unconfirmed: b.unconfirmed, failure: b.failure}
}

func (b *burst) fail(err error) {
	b.end()
	b.failure = cmp.Or(b.failure, err)
}

// noteCreation is told of each new file and folder, and whether the host has called it Roomy.
func (b *burst) noteCreation(n *node, isRoomy bool) {
	if time.Since(b.created) > burstPause {
		b.end()
	}
	b.created = time.Now()
	b.files++
	switch {
	case !isRoomy:
		// Each request about it is awaited.
	case n.folder == nil:
		b.recent[b.files%len(b.recent)] = n
	case b.folders == nil:
		b.folders = map[*node]bool{n: true}
	default:
		b.folders[n] = true
	}
}

func (b *burst) covers(n *node) bool {
	return b.files >= burstFiles && (slices.Contains(b.recent[:], n) || b.folders[n]) &&
		time.Since(b.created) <= burstPause
}

func (b *burst) takeFailure() error {
	failure := b.failure
	b.failure = nil
	return failure
}

// provisionalInode marks the inode number of a file whose creation has not been answered. The
// rest of it is the node's id. No program sees it, since a stat waits for the answer.
const provisionalInode = 1 << 61

func isProvisional(inode uint64) bool { return inode&^(provisionalInode-1) == provisionalInode }

// fileShownAs returns the file that the kernel knows by an inode number, or nil. It keeps a
// provisional one until it next gets that file's attributes.
func (m *Mount) fileShownAs(inode uint64) *node {
	if !isProvisional(inode) {
		return m.files[inode]
	}
	if n := m.nodes[inode&^provisionalInode]; n != nil && !isProvisional(n.attr.Inode) {
		return n
	}
	return nil
}

// awaitCreations lets only the requests of a burst meet a file that has no inode number yet.
// It returns the request's arguments, which would not outlast the wait.
func (m *Mount) awaitCreations(op opcode, args arguments) arguments {
	switch op {
	case opLookup, opCreate, opMkdir, opWrite, opSetattr, opGetxattr:
		return args
	}
	if m.burst.unconfirmed > 0 {
		args = slices.Clone(args)
		m.waitUntil(func() bool { return m.burst.unconfirmed == 0 })
	}
	return args
}

// isOrdinary reports whether a name is neither one that makes a Git folder, nor a lock's, for
// whose creation a program needs the true answer.
func isOrdinary(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	return name[0] != '.' && !slices.Contains([]string{"", ".", ".lock", ".lck", ".pid"}, extension)
}

// createUnawaited makes a file without waiting for the host, if that is part of a burst.
func (m *Mount) createUnawaited(who caller, dir *node, name string, request remotefs.Request) bool {
	if !m.burst.covers(dir) || !isOrdinary(name) {
		return false
	}
	m.awaitTurn()
	var err error
	request.Path, err = dir.pathOf(name)
	if err != nil || !m.burst.folders[dir] || !dir.folder.complete || dir.folder.entries[name] != nil {
		return false
	}
	request.Flags |= remotefs.Unawaited
	request.Owner = m.ownerToStore(who.UID, who.GID)
	n := m.newGuestNode(unix.S_IFREG | request.Mode&permissionBits)
	n.attr.Inode = provisionalInode | n.id
	n.attr.Owner = request.Owner
	n.current = false
	n.unawaited++
	m.setName(dir, name, n).tracked = true
	m.burst.unconfirmed++
	m.burst.noteCreation(n, true)
	m.post(&call{request: request}, func(reply remotefs.Reply, err error) {
		n.unawaited--
		m.burst.unconfirmed--
		dir.current = false
		if err != nil {
			m.burst.fail(err)
			m.withdraw(n, err)
			return
		}
		if !reply.Attr.Owner.IsSet && n.attr.Owner == request.Owner {
			n.localOwner = request.Owner
		}
		m.confirm(n, reply.Attr)
	})
	m.replyNewName(who, dir, name)
	return true
}

// confirm gives a file the inode number that the host has made it with.
func (m *Mount) confirm(n *node, attr remotefs.Attr) {
	n.attr.Inode = attr.Inode
	m.files[attr.Inode] = n
	m.adopt(n, attr, n.attr.Size)
	if !attr.Tracked {
		for _, e := range n.names {
			e.tracked = false
			m.invalidateName(e.dir, e.name)
			m.distrustListing(e.dir)
		}
	}
}

// withdraw takes back a file that the host could not make.
func (m *Mount) withdraw(n *node, failure error) {
	n.failure = failure
	m.invalidateContent(n)
	for _, e := range slices.Clone(n.names) {
		m.learn(e.dir, e.name, remotefs.Attr{})
		m.distrustListing(e.dir)
	}
}

// sendUnawaited sends a change without waiting for the reply, if it is part of a burst.
func (m *Mount) sendUnawaited(n *node, request remotefs.Request) bool {
	if !m.burst.covers(n) {
		return false
	}
	m.awaitTurn()
	expected := n.attr
	expected.Size = sizeAfter(n.attr.Size, request)
	if request.Op == remotefs.Write {
		if expected.Size > burstBytes || request.Has(remotefs.Append) {
			return false
		}
	} else if applyAttribute(&expected, request) != nil {
		return false
	}
	// A failure to store the owner loses nothing.
	if request.Op != remotefs.SetOwner {
		request.Flags |= remotefs.Unawaited
	}
	c, err := m.callAbout(n, request)
	if err != nil || c.request.Nameless {
		return false
	}
	n.attr = expected
	n.current = false
	n.unawaited++
	m.post(c, func(reply remotefs.Reply, err error) {
		n.unawaited--
		switch {
		case err == nil:
			m.adopt(n, reply.Attr, n.attr.Size)
		case request.Op == remotefs.SetOwner:
			n.localOwner = request.Owner
		default:
			m.burst.fail(err)
			m.invalidateContent(n)
		}
	})
	return true
}
