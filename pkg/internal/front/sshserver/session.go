package sshserver

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/sftpserver"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// exitFailed is the status with which ssh reports its own failures.
	exitFailed = 255
	// maxEnvSize bounds the variables that a client sets for one session.
	maxEnvSize = 256 << 10
	// maxModesSize has room for every terminal mode that the protocol can name.
	maxModesSize = 1 << 10
)

// hangUpTimeout is how long a command has to end once its client has left. Then it is killed,
// with all that it started.
var hangUpTimeout = 5 * time.Second

// session is a channel that runs one command, shell or subsystem.
type session struct {
	*connection
	channel ssh.Channel
	events  chan op.Event
	// hangUp says that the client has left.
	hangUp context.CancelFunc
	// outputClosed says that nothing reads the client's stdout any more.
	outputClosed atomic.Bool

	// These do not change once the session has started.
	started bool
	env     []string
	envSize int
	// terminal is the first size of the terminal, if there is one.
	terminal *op.Event
	modes    []byte
}

func (c *connection) serveSession(ctx context.Context, request ssh.NewChannel) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	c.sessions.Add(1)
	defer c.sessions.Add(-1)
	ctx, hangUp := context.WithCancel(ctx)
	s := &session{connection: c, channel: channel, events: make(chan op.Event, 64), hangUp: hangUp}
	ended := make(chan struct{})
	for request := range requests {
		run := s.programOf(request)
		if run == nil {
			_ = request.Reply(s.apply(request), nil)
			continue
		}
		s.started = true
		_ = request.Reply(true, nil)
		c.start(func() {
			defer close(ended)
			defer channel.Close()
			s.exit(run(ctx))
		})
	}
	hangUp()
	if s.started {
		<-ended
	}
}

// programOf returns what a request asks to run, if anything.
func (s *session) programOf(request *ssh.Request) func(context.Context) (status int, err error) {
	var payload struct{ Text string }
	hasText := ssh.Unmarshal(request.Payload, &payload) == nil
	switch {
	case s.started:
		return nil
	case request.Type == "shell":
		return func(ctx context.Context) (int, error) { return s.execute(ctx, "") }
	case request.Type == "exec" && hasText:
		return func(ctx context.Context) (int, error) { return s.execute(ctx, payload.Text) }
	case request.Type == "subsystem" && payload.Text == "sftp":
		return s.serveFiles
	}
	return nil
}

// apply carries out any other request, and reports whether it could.
func (s *session) apply(request *ssh.Request) bool {
	switch request.Type {
	case "env":
		var variable struct{ Name, Value string }
		return ssh.Unmarshal(request.Payload, &variable) == nil && s.setEnv(variable.Name, variable.Value)
	case "pty-req":
		return s.addTerminal(request.Payload)
	case "window-change":
		var size struct{ Columns, Rows, Width, Height uint32 }
		return ssh.Unmarshal(request.Payload, &size) == nil &&
			s.send(op.Event{Rows: int(size.Rows), Columns: int(size.Columns)})
	case "signal":
		var signal struct{ Name string }
		return ssh.Unmarshal(request.Payload, &signal) == nil && s.started &&
			s.send(op.Event{Signal: fmt.Sprintf("SIG%.16s", signal.Name)})
	case "auth-agent-req@openssh.com":
		path, err := s.agentSocket()
		if err != nil {
			s.Warn("The agent is not forwarded: " + Describe(err))
		}
		return err == nil && s.setEnv("SSH_AUTH_SOCK", path)
	case "eow@openssh.com":
		s.outputClosed.Store(true)
		return true
	}
	return false
}

func (s *session) setEnv(name, value string) bool {
	variable := name + "=" + value
	isValid := name != "" && !strings.Contains(name, "=") && !strings.Contains(variable, "\x00")
	if s.started || !isValid || s.envSize+len(variable) > maxEnvSize {
		return false
	}
	s.env = append(s.env, variable)
	s.envSize += len(variable)
	return true
}

func (s *session) addTerminal(payload []byte) bool {
	var terminal struct {
		Type                         string
		Columns, Rows, Width, Height uint32
		Modes                        []byte
	}
	if s.started || ssh.Unmarshal(payload, &terminal) != nil || len(terminal.Modes) > maxModesSize {
		return false
	}
	s.terminal = &op.Event{Rows: int(terminal.Rows), Columns: int(terminal.Columns)}
	// Some clients send nothing for no modes. A zero ends the list, and a second one does no harm.
	s.modes = slices.Concat(terminal.Modes, []byte{0})
	return terminal.Type == "" || s.setEnv("TERM", terminal.Type)
}

// send never waits, since a request that is not answered holds up the whole connection.
func (s *session) send(event op.Event) bool {
	select {
	case s.events <- event:
		return true
	default:
		return false
	}
}

// execute runs a command line, or for the empty string the user's shell.
func (s *session) execute(ctx context.Context, line string) (status int, err error) {
	// Scripts and shells look for these to tell that they run under SSH. There are no true addresses.
	env := []string{"SSH_CONNECTION=127.0.0.1 0 127.0.0.1 22", "SSH_CLIENT=127.0.0.1 0 22"}
	command := api.CommandArgs{
		Command:  line,
		Env:      slices.Concat(env, s.env),
		User:     s.user,
		TTY:      s.terminal != nil,
		TimeoutS: new(0.0),
	}
	var begun atomic.Bool
	streams := &op.Streams{
		Stdin:  s.channel,
		Stdout: discardOnError{Writer: writerFunc(s.writeOutput), failed: s.hangUp},
		Stderr: discardOnError{Writer: s.channel.Stderr(), failed: s.hangUp},
		Events: s.events,
		Begins: func() { begun.Store(true) },
	}
	if s.terminal != nil {
		streams.Size = *s.terminal
		streams.SSHModes = s.modes
	}

	// To cancel the call would also kill the servers that the command has started.
	lifetime, kill := context.WithCancel(context.WithoutCancel(ctx))
	defer kill()
	stop := context.AfterFunc(ctx, func() {
		if begun.Load() {
			s.hangUpAndWait(lifetime)
		}
		kill()
	})
	defer stop()

	args := api.ExecArgs{Name: s.VM, CommandArgs: command.Portable(), Login: true}
	result, err := op.Invoke(lifetime, s.Caller, op.Request{Streams: streams}, api.VMExec, args)
	if result.ExitCode != 0 && ctx.Err() == nil {
		for _, notice := range result.Notices {
			s.tell(escape.Line(hint.Person()(notice)))
		}
	}
	return result.ExitCode, err
}

// hangUpAndWait returns when the command has ended, or has had its time for that.
func (s *session) hangUpAndWait(command context.Context) {
	command, cancel := context.WithTimeout(command, hangUpTimeout)
	defer cancel()
	select {
	case s.events <- op.Event{Signal: string(wire.HangUp)}:
		<-command.Done()
	case <-command.Done():
	}
}

func (s *session) writeOutput(p []byte) (int, error) {
	if s.outputClosed.Load() {
		return 0, io.ErrClosedPipe
	}
	return s.channel.Write(p)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (s *session) serveFiles(ctx context.Context) (status int, err error) {
	return 0, sftpserver.Serve(ctx, s.Caller, s.VM, s.user, s.channel)
}

// tell writes a line of Mirage's own to the client's stderr.
func (s *session) tell(line string) {
	end := "\n"
	if s.terminal != nil {
		end = "\r\n"
	}
	_, _ = io.WriteString(s.channel.Stderr(), "mirage: "+line+end)
}

// exit reports how the session has ended, if the client is still there.
func (s *session) exit(status int, err error) {
	if err != nil {
		s.tell(Describe(err))
		status = exitFailed
	}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
}
