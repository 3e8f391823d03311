package fuse

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

var errLinkBroke = errors.New("the stream to the host broke")

// call is a request that waits for its reply.
type call struct {
	request remotefs.Request
	// number orders calls as they were made.
	number uint64
	// file is what the request is about, if that is a file.
	file *node
	// only is the link for which the call is meant. Without one, the call is sent again on each
	// new link until it has been answered.
	only *link

	// The reply goes to onReply, or else to the goroutine that waits on answered.
	onReply  func(remotefs.Reply, error)
	answered chan struct{}
	reply    remotefs.Reply
	err      error
}

// hostClient is the mount's client of the host's file server. It outlasts any one stream.
type hostClient struct {
	// link is nil while no stream is attached.
	link *link
	// calls wait for their replies, by tag.
	calls map[uint32]*call
	// lasting counts those of them that are meant for any link, and changes those with an ID.
	lasting, changes int
	lastNumber       uint64
	lastChange       uint32
	// flushing says that a timer will have the queued requests written.
	flushing bool
}

func newHostClient() hostClient {
	// The host may still have outcomes from before a reboot, so the IDs start anywhere.
	return hostClient{calls: map[uint32]*call{}, lastChange: rand.Uint32()}
}

// queue registers a call. It is written at the next flush.
func (h *hostClient) queue(c *call) {
	for c.request.Tag == 0 || h.calls[c.request.Tag] != nil {
		h.lastNumber++
		c.request.Tag = uint32(h.lastNumber)
	}
	c.number = h.lastNumber
	h.calls[c.request.Tag] = c
	if c.request.Changes() {
		h.lastChange = max(h.lastChange+1, 1) // zero is no ID
		c.request.ID = h.lastChange
		h.changes++
	}
	if c.only != nil {
		c.only.add(c)
		return
	}
	h.lasting++
	if h.link != nil && h.link.recovered {
		h.link.add(c)
	}
}

// flush has the queued requests written.
func (h *hostClient) flush() {
	if h.link == nil {
		return
	}
	if batch := h.link.claim(); batch != nil {
		go h.link.write(batch)
	}
}

// longestDelay is how long a request waits for another to travel with.
const longestDelay = 40 * time.Millisecond

// post sends a request along with the next one, or soon. onReply must not wait.
func (m *Mount) post(c *call, onReply func(remotefs.Reply, error)) {
	if err := m.checkSendable(c); err != nil {
		onReply(remotefs.Reply{}, err)
		return
	}
	c.onReply = onReply
	m.host.queue(c)
	if m.host.flushing {
		return
	}
	m.host.flushing = true
	time.AfterFunc(longestDelay, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.host.flushing = false
		m.host.flush()
	})
}

// postAndForget is post for a request that only frees something on the present link.
func (m *Mount) postAndForget(request remotefs.Request) {
	if l := m.host.link; l != nil {
		m.post(&call{request: request, only: l}, func(remotefs.Reply, error) {})
	}
}

// await sends a request, and releases the mutex until the reply has come. The reply's Data
// is valid until the mutex is next released.
func (m *Mount) await(c *call) (remotefs.Reply, error) {
	if err := m.checkSendable(c); err != nil {
		return remotefs.Reply{}, err
	}
	c.answered = make(chan struct{}, 1)
	m.host.queue(c)
	m.stepAside()
	l := m.host.link
	var batch []*call
	if l != nil {
		batch = l.claim()
	}
	m.mu.Unlock()
	if batch != nil {
		l.write(batch)
	}
	<-c.answered // The mutex comes with it.
	return c.reply, c.err
}

func (m *Mount) checkSendable(c *call) error {
	switch {
	case m.closed:
		return unix.ENOTCONN
	case c.only != nil && c.only != m.host.link:
		return errLinkBroke
	case len(c.request.Path) > remotefs.MaxPath:
		return unix.ENAMETOOLONG
	default:
		return nil
	}
}

// complete hands a call its result, and returns once that has been dealt with. The mutex
// passes straight to a waiting goroutine, so nothing can come between a reply and its effect.
func (m *Mount) complete(c *call, reply remotefs.Reply, err error) {
	if m.deliver(c, reply, err) {
		m.mu.Lock()
	}
}

// deliver is complete without the wait. It reports whether it has given the mutex away.
func (m *Mount) deliver(c *call, reply remotefs.Reply, err error) (gaveMutex bool) {
	h := &m.host
	delete(h.calls, c.request.Tag)
	if c.only == nil {
		h.lasting--
	}
	if c.request.ID != 0 {
		h.changes--
	}
	m.progress.Broadcast()
	if c.onReply != nil {
		c.onReply(reply, err)
		return false
	}
	c.reply = reply
	c.err = err
	c.answered <- struct{}{}
	return true
}

// waitingCalls returns the calls that match, oldest first.
func (h *hostClient) waitingCalls(matches func(*call) bool) (calls []*call) {
	for _, c := range h.calls {
		if matches(c) {
			calls = append(calls, c)
		}
	}
	slices.SortFunc(calls, func(a, b *call) int { return cmp.Compare(a.number, b.number) })
	return calls
}

func (h *hostClient) isWaiting(c *call) bool { return h.calls[c.request.Tag] == c }

func (m *Mount) failCalls(matches func(*call) bool, err error) {
	for _, c := range m.host.waitingCalls(matches) {
		if m.host.isWaiting(c) {
			m.complete(c, remotefs.Reply{}, err)
		}
	}
}

// awaitTurn waits until a request may be sent. A path that is worked out afterwards, and sent
// without another wait, still leads to the same file when the host gets to it.
func (m *Mount) awaitTurn() {
	m.waitUntil(func() bool {
		return m.holds == 0 && m.renames == 0 && m.host.changes < remotefs.MaxOutcomes
	})
}

// askAbout sends a request about n itself, and waits for the reply.
func (m *Mount) askAbout(n *node, request remotefs.Request) (remotefs.Reply, error) {
	m.awaitTurn()
	if n.copy != nil {
		return n.copy.answer(request)
	}
	c, err := m.callAbout(n, request)
	if err != nil {
		return remotefs.Reply{}, err
	}
	reply, err := m.await(c)
	if hostfs.IsMissing(err) {
		err = unix.ESTALE
	}
	// On ESTALE the kernel looks the name up again, and must then get the truth.
	if errors.Is(err, unix.ESTALE) && len(n.names) > 0 {
		m.catchUp(n.names[0].dir)
	}
	return reply, err
}

// callAbout fills in how the host finds n.
func (m *Mount) callAbout(n *node, request remotefs.Request) (*call, error) {
	if n.failure != nil {
		return nil, n.failure
	}
	path, hasName := n.path()
	switch {
	case hasName:
		request.Path = path
	case n.otherPath != "":
		request.Path = n.otherPath
	case n.isRegular():
		request.Nameless = true
	default:
		return nil, unix.ESTALE
	}
	// Any folder will do for a folder, and any file for the top of a mount.
	if isProvisional(n.attr.Inode) {
		request.Flags |= remotefs.FollowsCreation
	} else if n.folder == nil && n != m.root {
		request.Inode = n.attr.Inode
	}
	return &call{request: request, file: n}, nil
}

// askIn sends a request about a name in dir, and waits for the reply.
func (m *Mount) askIn(dir *node, name string, request remotefs.Request) (remotefs.Reply, error) {
	m.awaitTurn()
	var err error
	request.Path, err = dir.pathOf(name)
	if err != nil {
		return remotefs.Reply{}, err
	}
	return m.await(&call{request: request})
}

func errorOf(errno uint32) error {
	if errno == 0 {
		return nil
	}
	return unix.Errno(errno)
}
