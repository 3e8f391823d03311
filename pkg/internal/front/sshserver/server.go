// Package sshserver speaks SSH on the host for one VM, whose guest needs no sshd and no network.
// Sessions and forwards become calls of operations, so it can do only what its caller can.
//
// It asks for no key or password. It serves the pipes of a ProxyCommand, and whoever can start
// that can use the VM already. Never serve it on a socket that others can reach.
package sshserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/guestnet"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// DefaultUser is the user name that stands for the VM's default user, since ssh always sends one.
const DefaultUser = "mirage-default"

const (
	// version begins with OpenSSH because only then does ssh say that the reader of its output has
	// left. Without that, `ssh HOST yes | head` would never end.
	version = "SSH-2.0-OpenSSH_compatible Mirage"

	// Each channel can buffer 2 MiB, so their number bounds the memory.
	maxChannels  = 512
	maxListeners = 128
)

// Server answers SSH for one VM.
type Server struct {
	// Caller must be bound to a client, as one from op.As is.
	Caller  op.Caller
	VM      string
	HostKey ssh.Signer
	// Warn is given each failure that the protocol has no place for, as one line.
	Warn func(string)
}

// connection is the state of one client.
type connection struct {
	Server
	client *ssh.ServerConn
	// user is the guest's account, and empty for the VM's default.
	user string
	// channels holds a token for each open channel.
	channels chan struct{}
	// sessions counts those of them that are sessions.
	sessions atomic.Int32
	tasks    sync.WaitGroup
	// forwards is used only by the goroutine that answers the client's requests.
	forwards map[forwardKey]*guestnet.Listener
	// agentSocket returns the path of the socket that leads to the client's agent.
	agentSocket func() (string, error)
	// agentPath is that of the socket while it is open, and agentMu guards it.
	agentPath string
	agentMu   sync.Mutex
}

// Serve speaks with one client until that leaves or ctx ends. It returns when all that the client
// began has ended.
func (s Server) Serve(ctx context.Context, transport net.Conn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = transport.Close() })
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: version}
	config.AddHostKey(s.HostKey)
	client, channels, requests, err := ssh.NewServerConn(transport, config)
	if err != nil {
		return fmt.Errorf("the SSH handshake failed: %w", err)
	}
	c := &connection{
		Server:   s,
		client:   client,
		channels: make(chan struct{}, maxChannels),
		forwards: map[forwardKey]*guestnet.Listener{},
	}
	if client.User() != DefaultUser {
		c.user = client.User()
	}
	c.agentSocket = func() (string, error) { return c.forwardAgent(ctx) }

	c.start(func() { c.answerRequests(ctx, requests) })
	for channel := range channels {
		if !c.startChannel(func() { c.serveChannel(ctx, channel) }) {
			_ = channel.Reject(ssh.ResourceShortage, "too many channels are open")
		}
	}
	cancel()
	c.tasks.Wait()
	return nil
}

// start runs a task that Serve waits for.
func (c *connection) start(task func()) {
	c.tasks.Go(func() {
		defer panics.Log()
		task()
	})
}

// startChannel is start for the task of a channel. It reports false if there are too many.
func (c *connection) startChannel(task func()) bool {
	select {
	case c.channels <- struct{}{}:
	default:
		return false
	}
	c.start(func() {
		defer func() { <-c.channels }()
		task()
	})
	return true
}

func (c *connection) serveChannel(ctx context.Context, channel ssh.NewChannel) {
	switch channel.ChannelType() {
	case "session":
		c.serveSession(ctx, channel)
	case "direct-tcpip":
		c.dialPort(ctx, channel)
	case "direct-streamlocal@openssh.com":
		c.dialSocket(ctx, channel)
	default:
		_ = channel.Reject(ssh.UnknownChannelType, "Mirage has no such channel")
	}
}

// Describe returns an error with its hint as one line, which is safe to print.
func Describe(err error) string {
	described := hint.Person().Error(errdefs.From(err))
	if described.Hint == "" {
		return escape.Line(described.Message)
	}
	return escape.Line(described.Message + ". " + described.Hint)
}

// discardOnError keeps a guest's output flowing after its reader has left, so that what writes it
// can end. It calls failed for each write that is lost.
type discardOnError struct {
	io.Writer
	failed func()
}

func (d discardOnError) Write(p []byte) (int, error) {
	if _, err := d.Writer.Write(p); err != nil {
		d.failed()
	}
	return len(p), nil
}
