package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
)

// Cmd is a command in a VM. Its fields and methods are those of [os/exec.Cmd], except as they say.
// It has no time-out. The end of its context kills it with all its children.
type Cmd struct {
	// Args has the program and its arguments, which may be any bytes but zero.
	// The program is looked up in the guest, where a missing one has exit status 127.
	Args []string
	// Env is added to the guest's environment. Nothing comes from this process's.
	Env []string
	// Dir and User default to the VM's. User is USER, UID or USER:GROUP.
	Dir  string
	User string
	// Terminal, if set, gives the command a terminal of that size, or of 24 by 80 for the zero
	// size. All output is then on Stdout.
	Terminal *api.TerminalSize

	// Stdin is read until it or the command ends. Wait does not wait for a Read that is blocked.
	Stdin io.Reader
	// Stdout and Stderr are written by one goroutine, so they may be the same.
	Stdout io.Writer
	Stderr io.Writer

	// Result is set by Wait for a command that has exited. It has no output, and
	// for a command in an existing VM it has only its CommandResult.
	Result *api.RunResult

	ctx    context.Context
	client *Client
	// The command runs in the VM called name, or else in a fresh one.
	name  string
	fresh *api.RunArgs

	stream *stream
	// inputRefused is set if the command runs without a stream of input, and so takes no signal.
	inputRefused error
	ended        chan outcome
	// ourEnds are the ends of pipes that this package uses, and callerEnds the others.
	ourEnds    []io.Closer
	callerEnds []io.Closer
}

type outcome struct {
	answer json.RawMessage
	err    error
}

// Command returns a command to run in the VM. No shell reads it.
func (vm *VM) Command(ctx context.Context, name string, args ...string) *Cmd {
	return &Cmd{Args: slices.Concat([]string{name}, args), ctx: ctx, client: vm.Client, name: vm.Name}
}

// Command returns a command to run in a fresh VM, which is destroyed when the command ends.
// vm shapes that VM. Of its CommandArgs it may have only TimeoutS.
func (c *Client) Command(ctx context.Context, vm api.RunArgs, name string, args ...string) *Cmd {
	return &Cmd{Args: slices.Concat([]string{name}, args), ctx: ctx, client: c, fresh: &vm}
}

// ExitError reports a command that has exited with a failure status.
type ExitError struct {
	// Result has Mirage's notices, such as why the command was killed.
	Result api.CommandResult
	// Stderr has the last 64 KiB of standard error, if [Cmd.Output] has collected that.
	Stderr []byte
}

// ExitCode returns the exit status, which is 128+N for a command that signal N has killed.
func (e *ExitError) ExitCode() int { return e.Result.ExitCode }

func (e *ExitError) Error() string {
	status := fmt.Sprintf("exit status %d", e.ExitCode())
	if len(e.Result.Notices) == 0 {
		return status
	}
	return status + ": " + strings.Join(e.Result.Notices, " ")
}

// Run starts the command and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the command and returns its standard output.
func (c *Cmd) Output() ([]byte, error) {
	if c.Stdout != nil {
		return nil, errMisuse("Stdout is already set")
	}
	var stdout bytes.Buffer
	var stderr tail
	c.Stdout = &stdout
	if c.Stderr == nil {
		c.Stderr = &stderr
	}
	err := c.Run()
	if exit, ok := errors.AsType[*ExitError](err); ok {
		exit.Stderr = stderr
	}
	return stdout.Bytes(), err
}

// CombinedOutput runs the command and returns its standard output and standard error together.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	if c.Stdout != nil || c.Stderr != nil {
		return nil, errMisuse("Stdout or Stderr is already set")
	}
	var output bytes.Buffer
	c.Stdout = &output
	c.Stderr = &output
	err := c.Run()
	return output.Bytes(), err
}

// Start starts the command, after which the caller must call Wait. If the VM is slow to be ready,
// Start may return before that, and Wait then has any error.
func (c *Cmd) Start() error {
	if c.stream != nil {
		return errMisuse("the command has already been started")
	}
	s, err := c.open()
	if err != nil {
		closeAll(c.ourEnds)
		closeAll(c.callerEnds)
		return err
	}
	c.stream = s
	// A pipe that nobody reads must not hold up the end of the command.
	context.AfterFunc(s.ctx, func() { closeAll(c.ourEnds) })
	ended := make(chan outcome, 1)
	c.ended = ended
	go func() {
		answer, err := s.finish(orDiscard(c.Stdout), orDiscard(c.Stderr))
		ended <- outcome{answer, err}
	}()
	return nil
}

// open begins the command's call. That has a stream of input even without Stdin, to carry signals,
// unless the caller's profile refuses one.
func (c *Cmd) open() (*stream, error) {
	if c.fresh != nil {
		if err := checkOnlyTimeout(c.fresh.CommandArgs); err != nil {
			return nil, err
		}
	}
	operation, args := c.request()
	stdin := c.Stdin
	s, err := c.client.openStream(c.ctx, operation, args, func(s *stream) { s.sendInput(stdin) })
	if stdin == nil && deniesInput(err) {
		c.inputRefused = err
		return c.client.openStream(c.ctx, operation, args, nil)
	}
	return s, err
}

func deniesInput(err error) bool {
	refused, ok := errors.AsType[*api.Error](err)
	return ok && refused.Code == api.CodeDenied && strings.Contains(refused.Message, api.JobInput.Name())
}

// request returns the operation and the arguments of the command's call.
func (c *Cmd) request() (operation string, args any) {
	command := api.CommandArgs{Argv: c.Args, Env: c.Env, Cwd: c.Dir, User: c.User, TimeoutS: new(0.0)}.Portable()
	if c.Terminal != nil {
		command.TTY = true
		command.TerminalSize = *c.Terminal
	}
	if c.fresh == nil {
		return api.VMExec.Name(), api.ExecArgs{Name: c.name, CommandArgs: command}
	}
	run := *c.fresh
	command.TimeoutS = orNoTimeout(run.TimeoutS)
	run.CommandArgs = command
	return api.VMRun.Name(), run
}

// Wait waits for the command to end, and for its output to be copied. It returns nil only if
// Mirage has reported exit status 0, and an [*ExitError] for any other status.
func (c *Cmd) Wait() error {
	if c.ended == nil {
		return errMisuse("the command has not been started, or has already been waited for")
	}
	ended := <-c.ended
	c.ended = nil
	closeAll(c.callerEnds)
	if ended.err != nil {
		return ended.err
	}
	var err error
	c.Result, err = decodeRun(ended.answer)
	if c.Result != nil && c.Result.ExitCode != 0 {
		return &ExitError{Result: c.Result.CommandResult}
	}
	return err
}

// decodeRun returns an error beside the result of a run that has lost something it was to keep.
func decodeRun(answer json.RawMessage) (*api.RunResult, error) {
	result, err := decode[api.RunResult](answer)
	if err != nil {
		return nil, err
	}
	if len(result.FailedCopies) > 0 || result.ChangesLost || result.WritesLost {
		const format = "some results of %s were not kept: %s"
		return &result, api.NewError(api.CodeStepFailed, format, result.Name, strings.Join(result.Notices, " "))
	}
	return &result, nil
}

// Signal sends the command a signal by its name, such as SIGTERM, since the guest's numbers may
// not be this system's. A name that Mirage does not know ends the command, and Wait reports it.
// A signal travels behind any input that the command has yet to read, as the end of ctx does not.
func (c *Cmd) Signal(name string) error { return c.send(api.StreamInput{Signal: name}) }

// Resize changes the size of the command's terminal.
func (c *Cmd) Resize(size api.TerminalSize) error { return c.send(api.StreamInput{Size: &size}) }

func (c *Cmd) send(input api.StreamInput) error {
	if c.stream == nil {
		return errMisuse("the command has not been started")
	}
	if c.inputRefused != nil {
		return c.inputRefused
	}
	if c.stream.ctx.Err() != nil || c.stream.send(input) != nil {
		return api.NewError(api.CodeWrongState, "%w", os.ErrProcessDone)
	}
	return nil
}

// StdinPipe returns a pipe to the command's standard input. Close it to end that input.
func (c *Cmd) StdinPipe() (io.WriteCloser, error) {
	reader, writer, err := c.pipe(c.Stdin != nil)
	if err != nil {
		return nil, err
	}
	c.Stdin = reader
	c.ourEnds = append(c.ourEnds, reader)
	c.callerEnds = append(c.callerEnds, writer)
	return writer, nil
}

// StdoutPipe returns a pipe from the command's standard output.
// Wait closes it, so read what you need before that.
func (c *Cmd) StdoutPipe() (io.ReadCloser, error) { return c.outputPipe(&c.Stdout) }

// StderrPipe is StdoutPipe for standard error.
func (c *Cmd) StderrPipe() (io.ReadCloser, error) { return c.outputPipe(&c.Stderr) }

func (c *Cmd) outputPipe(output *io.Writer) (io.ReadCloser, error) {
	reader, writer, err := c.pipe(*output != nil)
	if err != nil {
		return nil, err
	}
	*output = writer
	c.ourEnds = append(c.ourEnds, writer)
	c.callerEnds = append(c.callerEnds, reader)
	return reader, nil
}

// pipe returns one of the system's pipes, whose buffer a program written for os/exec may rely on.
func (c *Cmd) pipe(isSet bool) (reader, writer *os.File, err error) {
	if isSet || c.stream != nil {
		return nil, nil, errMisuse("the stream is already set, or the command has been started")
	}
	return os.Pipe()
}

func closeAll(closers []io.Closer) {
	for _, closer := range closers {
		_ = closer.Close() // the caller may have closed it
	}
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}

func errMisuse(what string) *api.Error { return api.NewError(api.CodeInvalidArgument, "%s", what) }
