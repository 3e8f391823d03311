package sshserver_test

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/sshserver"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

// box is a running VM named dev, which an agent has made under the profile sandbox.
type box struct {
	*testing.T
	caller op.Caller
}

func newBox(t *testing.T) box {
	machinetest.New(t)
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	// This returns only when every call has ended, so it also finds those that are left over.
	t.Cleanup(local.Close)
	b := box{T: t, caller: op.As(local, op.Client{Name: "test", Profile: "sandbox"})}
	_, err = op.Await(t.Context(), b.caller, api.VMCreate, api.CreateArgs{Name: "dev"})
	rig.Must(t, err)
	_, err = op.Await(t.Context(), b.caller, api.VMStart, api.StartArgs{Name: "dev"})
	rig.Must(t, err)
	return b
}

// client is one connection to the box.
type client struct {
	*ssh.Client
	t *testing.T
	// leave drops the connection, and waits for the server.
	leave    func()
	warnings chan string
}

func (b box) connect(user string) client {
	_, private, err := ed25519.GenerateKey(nil)
	rig.Must(b, err)
	key, err := ssh.NewSignerFromKey(private)
	rig.Must(b, err)
	stdin, toServer, err := os.Pipe()
	rig.Must(b, err)
	fromServer, stdout, err := os.Pipe()
	rig.Must(b, err)

	c := client{t: b.T, warnings: make(chan string, 100)}
	server := sshserver.Server{Caller: b.caller, VM: "dev", HostKey: key, Warn: func(s string) { c.warnings <- s }}
	served := make(chan error)
	go func() {
		err := server.Serve(context.Background(), sshserver.OverPipes(stdin, stdout))
		_ = stdout.Close()
		served <- err
	}()
	c.leave = sync.OnceFunc(func() {
		_ = toServer.Close()
		rig.Must(b, <-served)
	})
	b.Cleanup(c.leave)

	config := &ssh.ClientConfig{User: user, HostKeyCallback: ssh.FixedHostKey(key.PublicKey())}
	conn, channels, requests, err := ssh.NewClientConn(sshserver.OverPipes(fromServer, toServer), "dev", config)
	rig.Must(b, err)
	c.Client = ssh.NewClient(conn, channels, requests)
	return c
}

func (c client) session() *ssh.Session {
	c.t.Helper()
	session, err := c.NewSession()
	rig.Must(c.t, err)
	return session
}

// sh runs a line that must succeed, and returns its output without the space around it.
func (c client) sh(line string) string {
	c.t.Helper()
	output, err := c.session().CombinedOutput(line)
	if err != nil {
		c.t.Fatalf("%s: %v: %s", line, err, output)
	}
	return strings.TrimSpace(string(output))
}

// start begins a line with its input left open, and returns a function that reads a line of output.
func (c client) start(session *ssh.Session, line string) (nextLine func() string) {
	_, err := session.StdinPipe()
	rig.Must(c.t, err)
	stdout, err := session.StdoutPipe()
	rig.Must(c.t, err)
	rig.Must(c.t, session.Start(line))
	lines := bufio.NewReader(stdout)
	return func() string {
		c.t.Helper()
		line, err := lines.ReadString('\n')
		rig.Must(c.t, err)
		return strings.TrimSpace(line)
	}
}

type halfCloser interface{ CloseWrite() error }

// shout answers each connection with its input in capitals, once that has ended.
func shout(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			text, _ := io.ReadAll(conn)
			_, _ = io.WriteString(conn, strings.ToUpper(string(text)))
		}()
	}
}

// ask sends a text and its end, and returns the answer.
func (c client) ask(network, address, text string) (string, error) {
	conn, err := c.Dial(network, address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, text); err != nil {
		return "", err
	}
	if err := conn.(halfCloser).CloseWrite(); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}
