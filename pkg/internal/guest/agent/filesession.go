package agent

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/filesession"
	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/socketpair"
)

// A file session runs in a second process of this program, as the session's user, so that the
// kernel decides what it may do. The agent passes the bytes of requests and replies on one socket.
// On another, the process asks it to flush the mounts.

// FileSessionFlag is the argument with which this program must call ServeFileSession. The
// user's home follows it.
const FileSessionFlag = "--file-session"

// ServeFileSession is the process of a file session. Its stdin and stdout are the two sockets.
func ServeFileSession(home string) error { return serveFiles(os.Stdin, os.Stdout, home) }

func serveFiles(requests, flushes *os.File, home string) error {
	agent := wire.NewConn(flushes)
	return filesession.Serve(requests, home, func() error {
		if err := agent.Send(&wire.None{}); err != nil {
			return err
		}
		return agent.Receive(&wire.None{})
	})
}

// selfStarter is a Machine that may be able to start this program again.
type selfStarter interface {
	// SelfPath is empty if it cannot.
	SelfPath() string
}

func (s *Server) fileSession(c *call, request wire.FileSession) error {
	if s.disks.Load() != nil {
		return errdefs.New(api.CodeUnsupported, "a snapshot or a stopped VM has no file sessions").
			WithHint("Start the VM with `mirage start NAME` (vm_start).")
	}
	account, err := s.account(request.User)
	if err != nil {
		return err
	}
	requests, theirRequests, err := socketpair.Stream()
	if err != nil {
		return err
	}
	defer requests.Close()
	flushes, theirFlushes, err := socketpair.Stream()
	if err != nil {
		return errors.Join(err, theirRequests.Close())
	}
	defer flushes.Close()

	s.refreshMounts()
	stop, err := s.startFileSession(account, theirRequests, theirFlushes)
	if err != nil {
		return err
	}
	goroutines.Go(func() { s.answerFlushes(wire.NewConn(flushes)) })
	err = relayFileSession(c, requests)
	stop()
	if err := errors.Join(err, s.flushMounts()); err != nil {
		return err
	}
	return c.CloseWrite()
}

// startFileSession takes over the two sockets. stop makes sure that the session has ended.
func (s *Server) startFileSession(account Account, requests, flushes *os.File) (stop func(), err error) {
	closeSockets := func() {
		_ = requests.Close()
		_ = flushes.Close()
	}
	machine, ok := s.machine.(selfStarter)
	if ok && machine.SelfPath() != "" {
		defer closeSockets()
		return s.spawnFileSession(machine.SelfPath(), account, requests, flushes)
	}
	if int(account.UID) != os.Geteuid() {
		closeSockets()
		return nil, errdefs.New(api.CodeUnsupported, "this agent can use files only as its own user")
	}
	goroutines.Go(func() {
		defer closeSockets()
		defer spareproc.Reserve()()
		_ = serveFiles(requests, flushes, account.Home) // The relay notices an early end.
	})
	return func() {}, nil
}

func (s *Server) spawnFileSession(
	self string, account Account, requests, flushes *os.File,
) (stop func(), err error) {
	child := program{
		path:    self,
		argv:    []string{"mirage-guest", FileSessionFlag, account.Home},
		dir:     "/",
		account: account,
	}
	tree, err := s.spawn(child, []uintptr{requests.Fd(), flushes.Fd()}, false)
	if err != nil {
		return nil, fmt.Errorf("starting a file session in the guest: %w", err)
	}
	return func() {
		tree.Kill()
		_, _ = tree.Wait()
		tree.Release()
	}, nil
}

func (s *Server) answerFlushes(session *wire.Conn) {
	for session.Receive(&wire.None{}) == nil {
		// If an answer cannot be sent, the next read fails too.
		if err := s.flushMounts(); err != nil {
			_ = session.Fail(err)
		} else {
			_ = session.Send(&wire.None{})
		}
	}
}

// relayFileSession accepts the call, and passes its bytes until the session or the host has ended.
func relayFileSession(c *call, session *net.UnixConn) error {
	if err := c.Send(&wire.None{}); err != nil {
		return err
	}
	requestsEnded := make(chan struct{})
	goroutines.Go(func() {
		if err := copyInLargePieces(session, c); err == nil {
			close(requestsEnded)
			_ = session.CloseWrite()
		}
		// If the session has died, the host may be in the middle of a frame.
		_, _ = io.Copy(io.Discard, c)
		c.awaitHangUp()
		_ = session.Close()
	})
	err := copyInLargePieces(c, session)
	select {
	case <-requestsEnded:
		return err
	default:
		return errdefs.New(api.CodeUnavailable, "the file session's process in the guest was ended").
			WithHint("Connect again.")
	}
}

// copyInLargePieces hides the shortcuts of a socket, with which io.CopyBuffer would take 32 KiB at a time.
func copyInLargePieces(to io.Writer, from io.Reader) error {
	buffer := make([]byte, wire.MaxFileRead)
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer)
	return err
}
