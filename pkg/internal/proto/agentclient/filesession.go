package agentclient

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// The most bytes of a name and of a path in a reply. A name on a Mac has up to 255 characters.
const (
	maxEntryName = 1024
	maxReplyPath = 4096
)

// OpenFileSession starts a file session as a user, and returns its streams for NewFileSession.
func (c *Client) OpenFileSession(ctx context.Context, user string) (Conn, error) {
	return connect(ctx, c, wire.CallFileSession, wire.FileSession{User: user})
}

// FileSession makes the requests of a file session, and checks the replies. It is safe for
// concurrent use. Closing its streams ends all requests.
type FileSession struct {
	conn *wire.Conn

	sending sync.Mutex
	// lastReceived is closed once the reply to the latest request has been read.
	lastReceived chan struct{}
	// lost is why no more replies can be read. It belongs to the request whose reply is next.
	lost error
}

// NewFileSession uses the streams of OpenFileSession, possibly from another process.
func NewFileSession(streams io.ReadWriter) *FileSession {
	session := &FileSession{conn: wire.NewConn(streams), lastReceived: make(chan struct{})}
	close(session.lastReceived)
	return session
}

// Do sends a request and waits for its reply. An error ends the session, and a reply's Failure does not.
func (s *FileSession) Do(request wire.FileRequest) (wire.FileReply, error) {
	return s.Send(request)()
}

// Send is Do in two steps. The guest carries out requests in the order in which they were sent.
// receive must be called, once, since later replies wait for it.
func (s *FileSession) Send(request wire.FileRequest) (receive func() (wire.FileReply, error)) {
	s.sending.Lock()
	defer s.sending.Unlock()
	previous := s.lastReceived
	received := make(chan struct{})
	s.lastReceived = received
	sendErr := s.conn.Send(&request)

	return func() (wire.FileReply, error) {
		<-previous
		defer close(received)
		if s.lost == nil {
			s.lost = sendErr
		}
		if s.lost != nil {
			return wire.FileReply{}, s.lost
		}
		var reply wire.FileReply
		reply, s.lost = s.receive(request)
		return reply, s.lost
	}
}

func (s *FileSession) receive(request wire.FileRequest) (wire.FileReply, error) {
	var reply wire.FileReply
	if err := s.conn.Receive(&reply); err != nil {
		return wire.FileReply{}, err
	}
	if failure := reply.Failure; failure != nil {
		failure.Message = wire.Printable(failure.Message)
		return wire.FileReply{Failure: failure}, nil
	}
	if !answers(reply, request) {
		return wire.FileReply{}, errdefs.New(api.CodeCorrupt, "the guest's reply to a file call is not valid").
			WithHint("Restart the VM with `mirage restart NAME` (vm_restart).")
	}
	return reply, nil
}

// answers reports whether a reply holds no more than was asked for, and only possible names.
func answers(reply wire.FileReply, request wire.FileRequest) bool {
	return len(reply.Data) <= request.Count &&
		len(reply.Entries) <= request.Count &&
		len(reply.Path) <= maxReplyPath &&
		!strings.Contains(reply.Path, "\x00") &&
		len(reply.Users) == len(request.UIDs) &&
		len(reply.Groups) == len(request.GIDs) &&
		!slices.ContainsFunc(reply.Entries, hasImpossibleName)
}

// hasImpossibleName finds, among others, the names that could lead a recursive copy out of its target.
func hasImpossibleName(entry wire.FileEntry) bool {
	name := entry.Name
	return name == "" || name == "." || name == ".." ||
		len(name) > maxEntryName || strings.ContainsAny(name, "/\x00")
}
