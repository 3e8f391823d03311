package agentclient

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// The most bytes of a name and of a path in a reply. A name on a Mac has up to 255 characters.
const (
	maxEntryName = 1024
	maxReplyPath = 4096
)

// RelayFileSession runs a file session as a user, for a FileSession at the other end of two
// streams. It returns once the requests have ended, and the guest has closed its files.
func (c *Client) RelayFileSession(ctx context.Context, user string, streams io.ReadWriter) error {
	guest, err := begin(ctx, c, wire.CallFileSession, wire.FileSession{User: user})
	if err != nil {
		return err
	}
	defer guest.Close()
	if err := guest.Receive(&wire.None{}); err != nil {
		return causeOr(ctx, err)
	}
	caller := wire.NewConn(streams)
	go func() {
		defer panics.Log()
		_ = passFrames(caller, guest.Conn) // Requests end as their stream does.
		_ = guest.CloseWrite()
	}()
	return causeOr(ctx, passFrames(guest.Conn, caller))
}

// passFrames returns nil at a frame of KindEnd.
func passFrames(from, to *wire.Conn) error {
	for {
		kind, payload, err := from.ReadFrame()
		if err != nil || kind == wire.KindEnd {
			return err
		}
		if err := to.WriteFrame(kind, payload); err != nil {
			return err
		}
	}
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

// NewFileSession uses the streams of RelayFileSession, possibly from another process.
func NewFileSession(streams io.ReadWriter) *FileSession {
	session := &FileSession{conn: wire.NewConn(streams), lastReceived: make(chan struct{})}
	close(session.lastReceived)
	return session
}

// FileResult is the checked reply to a request.
type FileResult struct {
	wire.FileReply
	// Read is how many bytes a read has returned.
	Read int
}

// Do sends a request and waits for its result. An error ends the session, and a Failure does not.
func (s *FileSession) Do(request wire.FileRequest) (FileResult, error) {
	return s.Send(request, nil)()
}

// Send is Do in two steps, with the data of a write or the buffer of a read. The guest carries
// out requests in the order in which they were sent. receive must be called, once, since later
// replies wait for it.
func (s *FileSession) Send(request wire.FileRequest, data []byte) (receive func() (FileResult, error)) {
	s.sending.Lock()
	defer s.sending.Unlock()
	previous := s.lastReceived
	received := make(chan struct{})
	s.lastReceived = received
	sendErr := s.conn.Send(&request)
	if sendErr == nil && request.Op == wire.FileWriteAt {
		sendErr = s.conn.WriteFrame(wire.KindData, data)
	}

	return func() (result FileResult, err error) {
		<-previous
		defer close(received)
		if s.lost == nil {
			s.lost = sendErr
		}
		if s.lost == nil {
			result, s.lost = s.receive(request, data)
		}
		return result, s.lost
	}
}

func (s *FileSession) receive(request wire.FileRequest, buffer []byte) (FileResult, error) {
	kind, payload, err := s.conn.ReadFrame()
	switch {
	case err != nil:
		return FileResult{}, err
	case kind == wire.KindData && request.Op == wire.FileReadAt && len(payload) <= len(buffer):
		return FileResult{Read: copy(buffer, payload)}, nil
	case kind != wire.KindMessage:
		return FileResult{}, wire.Unexpected(kind)
	}
	var reply wire.FileReply
	if err := wire.Unmarshal(payload, &reply); err != nil {
		return FileResult{}, err
	}
	if failure := reply.Failure; failure != nil {
		failure.Message = wire.Printable(failure.Message)
		reply = wire.FileReply{Failure: failure}
	} else if !answers(reply, request) {
		return FileResult{}, errdefs.New(api.CodeCorrupt, "the guest's reply to a file call is not valid").
			WithHint("Restart the VM with `mirage restart NAME` (vm_restart).")
	}
	return FileResult{FileReply: reply}, nil
}

// answers reports whether a reply holds no more than was asked for, and only possible names.
func answers(reply wire.FileReply, request wire.FileRequest) bool {
	return len(reply.Entries) <= request.Count &&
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
