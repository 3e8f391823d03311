package sshserver

import (
	"context"
	"io"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/guestnet"
)

// This file has the connections that a client opens: those of -L, -D and -W.

// drainTimeout is how long a server in the guest has to take what a client sent before it left.
const drainTimeout = 30 * time.Second

// tcpChannel is the request for a forwarded TCP connection, in either direction.
type tcpChannel struct {
	Host     string
	Port     uint32
	From     string
	FromPort uint32
}

func (c *connection) dialPort(ctx context.Context, request ssh.NewChannel) {
	var target tcpChannel
	if ssh.Unmarshal(request.ExtraData(), &target) != nil {
		_ = request.Reject(ssh.ConnectionFailed, "the request is malformed")
		return
	}
	c.dial(ctx, request, api.GuestAddress{Host: target.Host, Port: int(target.Port)})
}

func (c *connection) dialSocket(ctx context.Context, request ssh.NewChannel) {
	var target struct {
		Path     string
		Reserved []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(request.ExtraData(), &target) != nil {
		_ = request.Reject(ssh.ConnectionFailed, "the request is malformed")
		return
	}
	c.dial(ctx, request, api.GuestAddress{Socket: target.Path, User: c.user})
}

func (c *connection) dial(ctx context.Context, request ssh.NewChannel, address api.GuestAddress) {
	conn, err := guestnet.Dial(ctx, c.Caller, c.VM, address)
	if err != nil {
		reason := ssh.ConnectionFailed
		if errdefs.Is(err, api.CodeDenied) {
			reason = ssh.Prohibited
		}
		_ = request.Reject(reason, Describe(err))
		return
	}
	defer closeAndWait(conn)
	if channel, requests, err := request.Accept(); err == nil {
		c.join(channel, requests, conn)
	}
}

// closeAndWait keeps the process alive until the guest has the last bytes.
func closeAndWait(conn guestnet.Conn) {
	_ = conn.Close()
	<-conn.Done()
}

// join copies both ways, until both directions have ended or one side has gone.
func (c *connection) join(channel ssh.Channel, requests <-chan *ssh.Request, conn guestnet.Conn) {
	defer channel.Close()
	sent := make(chan struct{})
	c.start(func() {
		defer close(sent)
		if _, err := io.Copy(conn, channel); err != nil {
			_ = channel.Close()
		}
		_ = conn.CloseWrite()
	})
	c.start(func() {
		// The requests end when the channel is closed. What it has buffered is still due.
		ssh.DiscardRequests(requests)
		_ = conn.SetWriteDeadline(time.Now().Add(drainTimeout))
		<-sent
		_ = conn.Close()
	})
	if _, err := io.Copy(channel, conn); err != nil {
		_ = channel.Close()
		// A server that is stuck in a write would never take the rest.
		_, _ = io.Copy(io.Discard, conn)
	}
	_ = channel.CloseWrite()
	<-sent
}
