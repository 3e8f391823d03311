package client

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// childURL only fills in the requests to a child. Its host is never looked up.
const childURL = "http://mirage.invalid"

// stopTimeout is how long a child may take to end after its input has.
const stopTimeout = 10 * time.Second

// child is a `mirage serve --stdio`. It ends when its input does, and so with this process.
type child struct {
	process    *os.Process
	pipes      pipes
	connection *http.ClientConn

	// status and stderr may be read once exited is closed.
	exited chan struct{}
	status int
	stderr tail
}

func startChild(ctx context.Context, options Options) (*child, error) {
	cmd := exec.Command(cmp.Or(options.Program, "mirage"), "serve", "--stdio") //nolint:noctx // It outlives ctx.
	if options.Profile != "" {
		cmd.Args = append(cmd.Args, "--profile="+options.Profile)
	}
	cmd.Env = append(os.Environ(), options.Env...)
	c := &child{exited: make(chan struct{})}
	if err := c.start(cmd); err != nil {
		return nil, api.NewError(api.CodeMissingDependency, "cannot start Mirage: %w", err).
			WithHint("Install it and put mirage on PATH, or give the URL of a server.")
	}
	if err := c.connect(ctx); err != nil {
		c.stop()
		if ctx.Err() != nil {
			return nil, brokenOff(ctx, err)
		}
		return nil, c.explainExit(cmd.Path)
	}
	return c, nil
}

func (c *child) start(cmd *exec.Cmd) (err error) {
	if cmd.Err != nil {
		return cmd.Err
	}
	if c.pipes.WriteCloser, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if c.pipes.Reader, err = cmd.StdoutPipe(); err != nil {
		return err
	}
	cmd.Stderr = &c.stderr
	cmd.WaitDelay = time.Second
	leaveProcessGroup(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	c.process = cmd.Process
	go func() {
		_ = cmd.Wait() // the status says the same
		c.status = cmd.ProcessState.ExitCode()
		close(c.exited)
	}()
	return nil
}

// connect begins HTTP/2 on the pipes, and waits until the child has answered something.
func (c *child) connect(ctx context.Context) (err error) {
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return c.pipes, nil },
		Protocols:   new(http.Protocols),
		// The connection has room for the unread output of all the calls that a child takes at
		// once. So a call whose output nobody reads holds up no other.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 512 << 10, MaxReceiveBufferPerConnection: 1 << 30},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	c.connection, err = transport.NewClientConn(ctx, "http", "mirage.invalid:80")
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, childURL, nil)
	if err != nil {
		return err
	}
	response, err := c.connection.RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// stop returns when the child has ended.
func (c *child) stop() {
	_ = c.pipes.Close() // it may be closed already
	select {
	case <-c.exited:
	case <-time.After(stopTimeout):
		_ = c.process.Kill() // it may have just ended
		<-c.exited
	}
}

// explainExit is the error for a child that has ended without an answer.
func (c *child) explainExit(program string) *api.Error {
	const exitUsage = 2
	said := strings.TrimSpace(string(c.stderr))
	if c.status == exitUsage {
		said, _, _ = strings.Cut(said, "\n")
		return api.NewError(api.CodeUnsupported, "%s is too old to have `serve --stdio`: %s", program, said).
			WithHint("Upgrade Mirage.")
	}
	const format = "%s did not begin to serve, and ended with status %d: %s"
	return api.NewError(api.CodeUnavailable, format, program, c.status, said).
		WithHint("Check the installation with `mirage doctor`.")
}

// pipes makes a connection of a child's output and input. HTTP/2 needs no deadlines of it.
type pipes struct {
	io.Reader
	io.WriteCloser
}

func (pipes) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (pipes) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (pipes) SetDeadline(time.Time) error      { return nil }
func (pipes) SetReadDeadline(time.Time) error  { return nil }
func (pipes) SetWriteDeadline(time.Time) error { return nil }

// tail keeps the last 64 KiB that are written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(len(*t)-64<<10, 0):]
	return len(p), nil
}
