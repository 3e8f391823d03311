package agent

import (
	"os"
	"sync/atomic"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/filesession"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// selfStarter is a Machine that can start this program again.
type selfStarter interface {
	// SelfPath names a program that honours filesession.Flag.
	SelfPath() string
}

// fileSession passes frames between the host and a second process of this program. That runs
// as the session's user, so the kernel decides what it may do.
func (s *Server) fileSession(c *call, request wire.FileSession) error {
	process, err := s.startFileSession(request.User)
	if err != nil {
		return err
	}
	defer process.stop()
	if err := c.Send(&wire.None{}); err != nil {
		return err
	}
	session := wire.NewConn(process)
	var requestsEnded atomic.Bool
	goroutines.Go(func() {
		for {
			kind, payload, err := c.ReadFrame()
			if err != nil {
				break
			}
			requestsEnded.Store(kind == wire.KindEnd)
			_ = session.WriteFrame(kind, payload) // If the process has died, its replies end too.
		}
		c.interrupt()
		_ = process.replies.Close()
	})
	s.passFileReplies(session, c)
	if !requestsEnded.Load() {
		return errdefs.New(api.CodeUnavailable, "the file session's process in the guest was ended").
			WithHint("Connect again.")
	}
	if err := s.flushMounts(); err != nil {
		return err
	}
	return c.CloseWrite()
}

// passFileReplies returns when the session's process or the host has gone.
func (s *Server) passFileReplies(session *wire.Conn, host *call) {
	for {
		kind, payload, err := session.ReadFrame()
		if err != nil {
			return
		}
		if kind == filesession.KindFlush {
			kind = wire.KindMessage
			payload = wire.Marshal(&wire.FileReply{Failure: filesession.DescribeFailure(s.flushMounts())})
		}
		if host.WriteFrame(kind, payload) != nil {
			return
		}
	}
}

// fileProcess is the process of a file session, with the pipes of its stdin and stdout.
type fileProcess struct {
	tree              Tree
	requests, replies *os.File
}

func (s *Server) startFileSession(user string) (*fileProcess, error) {
	machine, ok := s.machine.(selfStarter)
	if !ok || s.disks.Load() != nil {
		return nil, errdefs.New(api.CodeUnsupported, "this agent cannot start a file session").
			WithHint("Copy files with `mirage cp` (file_copy).")
	}
	account, err := s.account(user)
	if err != nil {
		return nil, err
	}
	pipes, err := openStdio(nil, true)
	if err != nil {
		return nil, err
	}
	enlargePipe(pipes.childIn)
	enlargePipe(pipes.childOut)
	s.refreshMounts()
	child := program{
		path:    machine.SelfPath(),
		argv:    []string{"mirage-guest", filesession.Flag, account.Home},
		dir:     "/",
		account: account,
	}
	tree, err := s.spawn(child, pipes.childDescriptors(account), false)
	if err != nil {
		pipes.close()
		return nil, err
	}
	closeChildEnds(&pipes.childIn, &pipes.childOut, &pipes.childErr)
	closeAll(pipes.stderr)
	return &fileProcess{tree: tree, requests: pipes.stdin, replies: pipes.stdout}, nil
}

func (p *fileProcess) Read(data []byte) (int, error)  { return p.replies.Read(data) }
func (p *fileProcess) Write(data []byte) (int, error) { return p.requests.Write(data) }

func (p *fileProcess) stop() {
	closeAll(p.requests, p.replies)
	p.tree.Kill()
	_, _ = p.tree.Wait()
	p.tree.Release()
}
