package agent

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// maxOutputAhead is how far a command's output may run ahead of the host.
	maxOutputAhead = 256 << 10
	// reattachTimeout is how long a command waits for a host that lost its session.
	// Then it carries on, and its oldest output is dropped.
	reattachTimeout = 5 * time.Second
)

// command is a started program, with its input and output. It outlives the
// streams and the sessions through which hosts follow it.
type command struct {
	id    string
	stdio *stdio
	// program is what was started.
	program program
	// pid is zero for a program that could not start.
	pid int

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
	input [][]byte
	// received counts the bytes of input that have come, and taken those written to the command.
	received, taken int64
	inputEnded      bool
}

// start runs the command, and calls ended once its exit is known. A program that cannot run
// is no error: as in a shell, the command ends at once with an exit code.
func (s *Server) start(
	request wire.Attach, reader *follower, ended func(*command),
) (*command, error) {
	c := &command{id: request.Exec.ID, reader: reader}
	c.changed.L = &c.mu
	err := s.launch(c, request)
	if cannotRun, ok := errors.AsType[*cannotRunError](err); ok {
		c.exit = &wire.Exit{Code: cannotRun.code, Reason: cannotRun.reason}
		go ended(c)
		return c, nil
	}
	if err != nil {
		return nil, err
	}
	if request.Stdin {
		goroutines.Go(c.writeInput)
	}
	tree := c.tree
	goroutines.Go(func() {
		c.supervise(request.Exec.Timeout, s.flushMounts)
		ended(c)
		// The host need not wait while the agent tidies up.
		c.awaitExitSent()
		tree.Release()
	})
	return c, nil
}

func (s *Server) launch(c *command, request wire.Attach) error {
	s.refreshMounts()
	defer spareproc.Reserve()()
	program, err := s.resolve(request.Exec)
	if err != nil {
		return err
	}
	c.stdio, err = openStdio(request.Exec.Terminal, request.Stdin)
	if err != nil {
		return err
	}
	if c.stdio.terminal && len(request.Exec.SSHModes) > 0 {
		setSSHModes(c.stdio.childIn, request.Exec.SSHModes)
		program.env.set("SSH_TTY=" + c.stdio.terminalPath)
	}
	c.program = program
	descriptors := c.stdio.childDescriptors(program.account)
	if request.Service != "" {
		c.stdio.letAnyUserReopenOutput()
	}
	c.tree, err = s.spawn(program, descriptors, c.stdio.terminal)
	if err != nil {
		c.stdio.close()
		return err
	}
	c.pid = c.tree.PID()
	if request.Service != "" {
		c.tree = s.asService(request.Service, c.tree)
	}
	c.stdio.commandStarted()
	return nil
}

// supervise collects the program's output and its exit. It calls flush before it reports that.
func (c *command) supervise(timeout time.Duration, flush func() error) {
	awaitOutput := c.collectOutput()
	if timeout > 0 {
		timer := time.AfterFunc(timeout, c.timeOut)
		defer timer.Stop()
	}

	tree := c.tree
	status, err := tree.Wait()
	var exit wire.Exit
	c.update(func() {
		c.tree = nil
		exit.TimedOut = c.timedOut
	})
	switch {
	case err != nil:
		exit.Code = 255
		exit.Reason = "the agent lost track of the command: " + err.Error()
	case exit.TimedOut:
		exit.Code = wire.ExitTimedOut
		exit.Reason = "the command timed out after " + timeout.String()
	case status.Signaled():
		exit.Code = wire.ExitSignalled + int(status.Signal())
	default:
		exit.Code = status.ExitStatus()
	}
	if exit.Code != 0 && !exit.TimedOut && tree.OutOfMemory() {
		exit.OutOfMemory = true
		exit.Reason = "the guest ran out of memory and killed a process of the command"
	}

	c.stdio.commandEnded()
	stillOpen := awaitOutput()
	// The children of a killed command may be slow to die, which is not worth reporting.
	killed := exit.TimedOut || status.Signal() == syscall.SIGKILL
	exit.OutputHeld = stillOpen && !killed
	if exit.Reason == "" && !status.Signaled() {
		exit.Reason = c.program.explainFailure(exit.Code, c.lastMessages())
	}
	if service, ok := tree.(*serviceTree); ok && service.leftProcesses && exit.Code == 0 {
		exit.Reason = leftProcessesReason
	}
	if err := flush(); err != nil && exit.Code == 0 {
		exit.Code = wire.ExitWritesLost
		exit.Reason = err.Error()
	}
	c.update(func() {
		c.exit = &exit
		c.input = nil
	})
}

// lastMessages returns the end of what the command wrote where errors go.
func (c *command) lastMessages() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stdio.terminal {
		return c.output.tail(wire.KindData, maxMessages)
	}
	return c.output.tail(wire.KindStderr, maxMessages)
}

// awaitExitSent returns once the exit is on its way to the host, or no host waits for it.
func (c *command) awaitExitSent() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.reader != nil && !c.reader.done {
		c.changed.Wait()
	}
}

// collectOutput starts recording stdout and stderr. wait returns when both are complete, and
// reports whether a child of the command still has one of them open.
func (c *command) collectOutput() (wait func() (stillOpen bool)) {
	var pumps sync.WaitGroup
	var anyOpen atomic.Bool
	done := func(stillOpen bool) {
		if stillOpen {
			anyOpen.Store(true)
		}
		pumps.Done()
	}
	collect := func(source *os.File, kind wire.Kind) {
		if source != nil {
			pumps.Add(1)
			record := func(data []byte) { c.recordOutput(kind, data) }
			goroutines.Go(func() { pump(source, record, done) })
		}
	}
	collect(c.stdio.stdout, wire.KindData)
	collect(c.stdio.stderr, wire.KindStderr)
	return func() bool {
		pumps.Wait()
		return anyOpen.Load()
	}
}

// recordOutput keeps output for the host, and waits while the host is too far behind.
func (c *command) recordOutput(kind wire.Kind, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output.append(kind, data)
	c.trimOutput(replayLimit)
	c.changed.Broadcast()
	for c.reader != nil && c.output.end-c.reader.sent > maxOutputAhead {
		c.changed.Wait()
	}
}

// trimOutput drops old output, but none that the reader still needs. The caller holds c.mu.
func (c *command) trimOutput(limit int) {
	keep := c.output.end
	if c.reader != nil {
		keep = c.reader.sent
	}
	c.output.trim(limit, keep)
}

// queueInput queues stdin that belongs at offset. It skips the bytes that an earlier stream
// has delivered.
func (c *command) queueInput(offset int64, data []byte) {
	c.update(func() {
		repeated := c.received - offset
		if repeated < int64(len(data)) && c.exit == nil {
			c.input = append(c.input, slices.Clone(data[repeated:]))
			c.received = offset + int64(len(data))
		}
	})
}

// writeInput writes the queued stdin to the program until either ends. When the
// program stops reading, nothing more is acknowledged and the host stops too.
func (c *command) writeInput() {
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

// nextInput waits for the next piece of stdin. It returns nil once there will be none.
func (c *command) nextInput() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.input) == 0 && !c.inputEnded && c.exit == nil {
		c.changed.Wait()
	}
	if len(c.input) == 0 {
		return nil
	}
	data := c.input[0]
	c.input[0] = nil // for the garbage collector
	c.input = c.input[1:]
	return data
}

func (c *command) control(control wire.ExecControl) {
	c.whileRunning(func() {
		if control.Resize != nil {
			c.stdio.resize(*control.Resize)
		}
		if control.Signal == wire.HangUp {
			_ = syscall.Kill(c.pid, syscall.SIGHUP) // It may have just ended.
			closeAll(c.stdio.stdin, c.stdio.stdout, c.stdio.stderr)
		}
		switch signal := unix.SignalNum(string(control.Signal)); signal {
		case 0: // There is no signal, or this system does not know it.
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

// whileRunning calls act under the lock, unless the program has ended.
func (c *command) whileRunning(act func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tree != nil {
		act()
	}
}

// update makes a change under the lock, and wakes all who wait for one.
func (c *command) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}
