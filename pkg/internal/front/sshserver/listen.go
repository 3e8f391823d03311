package sshserver

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/guestnet"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// This file has the connections that a guest opens: those of -R, and those to the client's agent.

// forwardKey is a forward as the client names it.
type forwardKey struct {
	host   string
	port   uint32
	socket string
}

// answerRequests answers in order, as the protocol demands. A keep-alive is refused like any
// unknown request, and that is answer enough.
func (c *connection) answerRequests(ctx context.Context, requests <-chan *ssh.Request) {
	for request := range requests {
		key, isValid := parseForward(request)
		switch {
		case !isValid:
			_ = request.Reply(false, nil)
		case request.Type == "tcpip-forward", request.Type == "streamlocal-forward@openssh.com":
			c.addForward(ctx, request, key)
		default:
			_ = request.Reply(c.cancelForward(key), nil)
		}
	}
}

func parseForward(request *ssh.Request) (_ forwardKey, isValid bool) {
	switch request.Type {
	case "tcpip-forward", "cancel-tcpip-forward":
		var address struct {
			Host string
			Port uint32
		}
		err := ssh.Unmarshal(request.Payload, &address)
		return forwardKey{host: address.Host, port: address.Port}, err == nil
	case "streamlocal-forward@openssh.com", "cancel-streamlocal-forward@openssh.com":
		var socket struct{ Path string }
		err := ssh.Unmarshal(request.Payload, &socket)
		return forwardKey{socket: socket.Path}, err == nil && socket.Path != ""
	}
	return forwardKey{}, false
}

func (c *connection) addForward(ctx context.Context, request *ssh.Request, key forwardKey) {
	listener, err := c.listen(ctx, key)
	if err != nil {
		c.Warn(Describe(err))
		_ = request.Reply(false, nil)
		return
	}
	var reply []byte
	if key.socket == "" && key.port == 0 {
		key.port = uint32(listener.Port)
		reply = ssh.Marshal(struct{ Port uint32 }{key.port})
	}
	c.forwards[key] = listener
	// The client must know the port before the first connection comes.
	_ = request.Reply(true, reply)
	c.start(func() {
		err := c.acceptAll(ctx, listener, key.channelFor)
		if ctx.Err() == nil && !errors.Is(err, net.ErrClosed) {
			c.reportLostForward(err)
		}
	})
}

// reportLostForward also ends a connection that has no session. The protocol cannot say that a
// forward has gone, so `ssh -N -R` would stay and do nothing.
func (c *connection) reportLostForward(err error) {
	if errors.Is(err, wire.ErrBroken) {
		c.Warn("A forward from the guest has ended, as when the VM stops or is suspended. Connect again.")
	} else {
		c.Warn("A forward from the guest has ended: " + Describe(err))
	}
	if c.sessions.Load() == 0 {
		_ = c.client.Close()
	}
}

func (c *connection) listen(ctx context.Context, key forwardKey) (*guestnet.Listener, error) {
	if len(c.forwards) >= maxListeners {
		return nil, errdefs.New(api.CodeLimitExceeded, "a connection has at most %d forwards", maxListeners).
			WithHint("Open another connection.")
	}
	address := api.GuestAddress{Host: key.host, Port: int(key.port), Socket: key.socket, User: c.user}
	// These two stand for every address. Without a word from its user, ssh asks for localhost.
	if key.socket == "" && (key.host == "" || key.host == "*") {
		address.Host = "0.0.0.0"
	}
	return guestnet.Listen(ctx, c.Caller, c.VM, address)
}

func (c *connection) cancelForward(key forwardKey) bool {
	listener, exists := c.forwards[key]
	if exists {
		delete(c.forwards, key)
		listener.Close()
	}
	return exists
}

// channelFor returns the request for the channel of one connection.
func (k forwardKey) channelFor(from netip.AddrPort) (channelType string, payload []byte) {
	if k.socket != "" {
		return "forwarded-streamlocal@openssh.com", ssh.Marshal(struct{ Path, Reserved string }{Path: k.socket})
	}
	return "forwarded-tcpip", ssh.Marshal(tcpChannel{
		Host:     k.host,
		Port:     k.port,
		From:     from.Addr().String(),
		FromPort: uint32(from.Port()),
	})
}

// forwardAgent returns the path of a socket in the guest that all sessions share. It opens a new
// one if the last has gone, since the connection of a ControlMaster outlasts a restart of the VM.
func (c *connection) forwardAgent(ctx context.Context) (string, error) {
	c.agentMu.Lock()
	defer c.agentMu.Unlock()
	if c.agentPath != "" {
		return c.agentPath, nil
	}
	path := "/tmp/ssh-agent-" + rand.Text()
	listener, err := guestnet.Listen(ctx, c.Caller, c.VM, api.GuestAddress{Socket: path, User: c.user})
	if err != nil {
		return "", err
	}
	channelFor := func(netip.AddrPort) (string, []byte) { return "auth-agent@openssh.com", nil }
	c.agentPath = path
	c.start(func() {
		_ = c.acceptAll(ctx, listener, channelFor) // The next session gets a new socket.
		c.agentMu.Lock()
		defer c.agentMu.Unlock()
		c.agentPath = ""
	})
	return path, nil
}

// acceptAll passes each connection on to the client, until it can accept no more. It closes the listener.
func (c *connection) acceptAll(
	ctx context.Context, listener *guestnet.Listener, channelFor func(from netip.AddrPort) (string, []byte),
) error {
	defer listener.Close()
	for {
		conn, from, err := listener.Accept(ctx)
		if err != nil {
			return err
		}
		started := c.startChannel(func() {
			defer closeAndWait(conn)
			if channel, requests, err := c.client.OpenChannel(channelFor(from)); err == nil {
				c.join(channel, requests, conn)
			}
		})
		if !started {
			_ = conn.Close()
		}
	}
}
