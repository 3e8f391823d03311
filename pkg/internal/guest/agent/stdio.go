package agent

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// lingerTimeout is how long output is awaited after a command has ended, from the
	// children that hold its pipes.
	lingerTimeout = 100 * time.Millisecond
	// maxPipeSize is the most that a pipe can hold.
	maxPipeSize = 1 << 20
	// endOfInput is Ctrl-D.
	endOfInput = "\x04"
)

// stdio is the plumbing between the agent and one command.
type stdio struct {
	// The agent's ends. stdin is nil for a command without input. On a terminal
	// stdin and stdout are one file, and stderr is nil.
	stdin, stdout, stderr *os.File
	terminal              bool
	// The command's ends, in order.
	child []*os.File
}

func openStdio(size *wire.Size, withInput bool) (*stdio, error) {
	s := &stdio{terminal: size != nil, child: make([]*os.File, 3)}
	var err error
	if s.terminal {
		err = s.openTerminal(*size)
	} else {
		err = s.openPipes(withInput)
	}
	if err != nil {
		closeAll(s.child...)
		s.close()
	}
	return s, err
}

func (s *stdio) openPipes(withInput bool) (err error) {
	if withInput {
		s.child[0], s.stdin, err = os.Pipe()
	} else {
		s.child[0], err = os.Open(os.DevNull)
	}
	if err != nil {
		return err
	}
	s.stdout, s.child[1], err = os.Pipe()
	if err != nil {
		return err
	}
	s.stderr, s.child[2], err = os.Pipe()
	return err
}

func (s *stdio) openTerminal(size wire.Size) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	s.child = []*os.File{slave, slave, slave}
	// The library's file blocks, and so would ignore deadlines.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	s.stdout = os.NewFile(uintptr(fd), master.Name())
	s.stdin = s.stdout
	s.resize(size)
	return err
}

// childDescriptors returns the command's ends. It makes the command's user their owner, so
// that the command can open /dev/stdout and its terminal again.
func (s *stdio) childDescriptors(account Account) []uintptr {
	fds := make([]uintptr, len(s.child))
	for i, file := range s.child {
		isDevNull := i == 0 && s.stdin == nil
		if account.UID != 0 && !isDevNull {
			_ = file.Chown(int(account.UID), -1) // Not every system lets a pipe have an owner.
		}
		fds[i] = file.Fd()
	}
	return fds
}

func (s *stdio) close() { closeAll(s.stdin, s.stdout, s.stderr) }

// closeAll allows for files that are nil or closed.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// resize sets the size of the terminal. It does nothing if there is none, or it has closed.
func (s *stdio) resize(size wire.Size) {
	if !s.terminal {
		return
	}
	raw, err := s.stdout.SyscallConn()
	if err != nil {
		return
	}
	window := unix.Winsize{Row: size.Rows, Col: size.Columns}
	_ = raw.Control(func(fd uintptr) {
		_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &window)
	})
}

// endInput makes the command read an end of file. A terminal needs Ctrl-D for
// that, and one more first to hand over a line that has no end.
func (s *stdio) endInput(midLine bool) {
	switch {
	case !s.terminal:
		_ = s.stdin.Close()
	case midLine:
		_, _ = s.stdin.WriteString(endOfInput + endOfInput)
	default:
		_, _ = s.stdin.WriteString(endOfInput)
	}
}

// commandEnded stops the waiting on pipes that the command's children hold.
func (s *stdio) commandEnded() {
	deadline := time.Now().Add(lingerTimeout)
	_ = s.stdout.SetDeadline(deadline)
	_ = s.stderr.SetDeadline(deadline)
	if !s.terminal {
		_ = s.stdin.Close()
	}
}

var readBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// pump passes a command's output to emit, and calls done when the command has no more.
// Its children may still have the pipe open then. What they write is read and discarded,
// because closing the pipe would kill them.
func pump(source *os.File, emit func([]byte), done func(stillOpen bool)) {
	defer source.Close()
	buffer := readBuffers.Get().(*[64 << 10]byte)
	defer readBuffers.Put(buffer)
	err := readUntilError(source, buffer[:], emit)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		done(false)
		return
	}
	// The deadline is that of commandEnded. A slow host may have left output in the pipe.
	stillOpen := drainPipe(source, buffer[:], emit)
	done(stillOpen)
	if source.SetDeadline(time.Time{}) == nil {
		_ = readUntilError(source, buffer[:], func([]byte) {})
	}
}

func readUntilError(source *os.File, buffer []byte, emit func([]byte)) error {
	for {
		n, err := source.Read(buffer)
		if err != nil {
			return err
		}
		emit(buffer[:n])
	}
}

// drainPipe emits what is in a pipe now, and reports whether a writer still has it open. It
// stops after one full pipe, since a child may write without end.
func drainPipe(source *os.File, buffer []byte, emit func([]byte)) (stillOpen bool) {
	for left := maxPipeSize; left >= 0; {
		n, err := readReady(source, buffer)
		if n <= 0 {
			return errors.Is(err, syscall.EAGAIN)
		}
		emit(buffer[:n])
		left -= n
	}
	return true
}

// readReady reads what is there without waiting.
func readReady(source *os.File, buffer []byte) (n int, readErr error) {
	raw, err := source.SyscallConn()
	if err != nil {
		return 0, err
	}
	err = raw.Control(func(fd uintptr) { n, readErr = syscall.Read(int(fd), buffer) })
	if err != nil {
		return 0, err
	}
	return n, readErr
}
