package agent

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// outputAhead is how far a command's output may run ahead of the host.
	outputAhead = 256 << 10
	// reattachGrace is how long a command waits for a host that lost its session.
	// Then it carries on, and its oldest output is dropped.
	reattachGrace = 5 * time.Second
)

// command is a started program, with its input and output. It outlives the
// streams and the sessions through which hosts follow it.
type command struct {
	id    string
	stdio *stdio

	mu      sync.Mutex
	changed sync.Cond
	// tree is nil once the program has ended.
	tree     Tree
	timedOut bool
	// exit is set once the output is complete.
	exit *wire.Exit

	output replay
	// reader is the host that the output waits for, if there is one.
	reader *follower
	// stale says that the command ended too long ago for its output to be kept.
	stale bool

	// input is what has come but has not been written to the command.
	input           [][]byte
	received, taken int64
	inputEnded      bool
}

// start runs the command, and calls ended once its exit is known. One that
// cannot run has ended from the first, as it would in a shell.
func (s *Server) start(request wire.Attach, reader *follower, ended func(*command)) (*command, error) {
	c := &command{id: request.Exec.ID, reader: reader}
	c.changed.L = &c.mu
	err := s.launch(c, request)
	if refused, ok := errors.AsType[*refusal](err); ok {
		c.exit = &wire.Exit{Code: refused.code, Reason: refused.reason}
		go ended(c)
		return c, nil
	}
	if err != nil {
		return nil, err
	}
	if request.Stdin {
		go c.feed()
	}
	go func() {
		c.supervise(request.Exec.Timeout)
		ended(c)
	}()
	return c, nil
}

func (s *Server) launch(c *command, request wire.Attach) error {
	s.refreshMounts()
	program, err := s.resolve(request.Exec)
	if err != nil {
		return err
	}
	if c.stdio, err = openStdio(request.Exec.Terminal, request.Stdin); err != nil {
		return err
	}
	defer closeAll(c.stdio.child...)
	if c.tree, err = s.spawn(program, c.stdio.handOver(program.account), c.stdio.terminal); err != nil {
		c.stdio.close()
	}
	return err
}

// supervise collects the program's output and its exit.
func (c *command) supervise(timeout time.Duration) {
	var pumps sync.WaitGroup
	var held atomic.Bool
	done := func(stillOpen bool) {
		if stillOpen {
			held.Store(true)
		}
		pumps.Done()
	}
	collect := func(source *os.File, kind wire.Kind) {
		if source != nil {
			pumps.Add(1)
			go pump(source, func(data []byte) { c.emit(kind, data) }, done)
		}
	}
	collect(c.stdio.stdout, wire.KindData)
	collect(c.stdio.stderr, wire.KindStderr)
	if timeout > 0 {
		defer time.AfterFunc(timeout, c.timeOut).Stop()
	}

	tree := c.tree
	defer tree.Release()
	status, err := tree.Wait()
	var exit wire.Exit
	c.update(func() { c.tree, exit.TimedOut = nil, c.timedOut })
	switch {
	case err != nil:
		exit.Code, exit.Reason = 255, "the agent lost track of the command: "+err.Error()
	case exit.TimedOut:
		exit.Code, exit.Reason = wire.ExitTimedOut, "the command timed out after "+timeout.String()
	case status.Signaled():
		exit.Code = wire.ExitSignalled + int(status.Signal())
	default:
		exit.Code = status.ExitStatus()
	}
	if exit.Code != 0 && !exit.TimedOut && tree.OutOfMemory() {
		exit.OutOfMemory, exit.Reason = true, "the guest ran out of memory and killed a process of the command"
	}
	c.stdio.commandEnded()
	pumps.Wait()
	// The children of a command that was killed may be slow to die.
	exit.OutputHeld = held.Load() && !exit.TimedOut && status.Signal() != syscall.SIGKILL
	c.update(func() { c.exit, c.input = &exit, nil })
}

// emit records output, and waits while the host is too far behind.
func (c *command) emit(kind wire.Kind, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output.append(kind, data)
	c.trimOutput(replayLimit)
	c.changed.Broadcast()
	for c.reader != nil && c.output.end-c.reader.sent > outputAhead {
		c.changed.Wait()
	}
}

// trimOutput needs the lock.
func (c *command) trimOutput(limit int) {
	keep := c.output.end
	if c.reader != nil {
		keep = c.reader.sent
	}
	c.output.trim(limit, keep)
}

// accept queues stdin that belongs at offset, less what has come before.
func (c *command) accept(offset int64, data []byte) {
	c.update(func() {
		if known := c.received - offset; known < int64(len(data)) && c.exit == nil {
			c.input = append(c.input, append([]byte(nil), data[known:]...))
			c.received = offset + int64(len(data))
		}
	})
}

// feed writes the queued stdin to the program until either ends. When the
// program stops reading, nothing more is acknowledged and the host stops too.
func (c *command) feed() {
	midLine := false
	for {
		data := c.nextInput()
		if data == nil {
			c.stdio.endInput(midLine)
			return
		}
		if _, err := c.stdio.stdin.Write(data); err != nil {
			return
		}
		midLine = data[len(data)-1] != '\n'
		c.update(func() { c.taken += int64(len(data)) })
	}
}

func (c *command) nextInput() (data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.input) == 0 && !c.inputEnded && c.exit == nil {
		c.changed.Wait()
	}
	if len(c.input) > 0 {
		data, c.input[0], c.input = c.input[0], nil, c.input[1:]
	}
	return data
}

func (c *command) control(control wire.ExecControl) {
	c.whileRunning(func() {
		if control.Resize != nil {
			c.stdio.resize(*control.Resize)
		}
		switch signal := unix.SignalNum(string(control.Signal)); signal {
		case 0:
		case syscall.SIGKILL:
			c.tree.Kill()
		default:
			c.tree.Signal(signal)
		}
	})
}

func (c *command) timeOut() {
	c.whileRunning(func() {
		c.timedOut = true
		c.tree.Kill()
	})
}

func (c *command) whileRunning(act func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tree != nil {
		act()
	}
}

func (c *command) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}
