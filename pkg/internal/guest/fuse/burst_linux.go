package fuse

import (
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// A program that unpacks a tree makes each file, writes it, and sets its times, owner and
// mode. Waiting for the host five times would be most of its work. So during such a burst it
// waits only for the creation, which the host may refuse. The rest travels with the next file.
//
// This is not the kernel's write-back cache. Each request is sent within milliseconds, in
// order, as the program made it, and a command or a save ends only when all are answered.

const (
	// burstFiles is how many files make a burst, each within burstPause of the one before.
	burstFiles = 16
	burstPause = 100 * time.Millisecond
	// burstBytes is how much of a file is written without waiting.
	burstBytes = 64 << 10
)

// burst follows the creation of files.
type burst struct {
	files   int
	created time.Time
	// recent are the latest files, if the host expects that small writes to them will succeed.
	recent [8]*node
	// failure is the error of a request that nobody waited for. The program cannot be told at
	// that call, so the next creation or fsync fails in its place. The host logs it too.
	failure error
}

func (b *burst) noteCreation(n *node, isRoomy bool) {
	if time.Since(b.created) > burstPause {
		*b = burst{failure: b.failure}
	}
	b.created = time.Now()
	b.files++
	if !isRoomy || b.files < burstFiles {
		n = nil
	}
	b.recent[b.files%len(b.recent)] = n
}

func (b *burst) covers(n *node) bool {
	return slices.Contains(b.recent[:], n) && time.Since(b.created) <= burstPause
}

func (b *burst) takeFailure() error {
	failure := b.failure
	b.failure = nil
	return failure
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
			m.burst = burst{failure: err}
			m.invalidateContent(n)
		}
	})
	return true
}
