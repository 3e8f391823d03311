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
	terminalPath          string
	// The command's ends, until the agent has closed them. On a terminal childIn serves as all three.
	childIn, childOut, childErr rawFile
}

func openStdio(size *wire.Size, withInput bool) (*stdio, error) {
	s := &stdio{terminal: size != nil, childIn: noFile, childOut: noFile, childErr: noFile}
	var err error
	if s.terminal {
		err = s.openTerminal(*size)
	} else {
		err = s.openPipes(withInput)
	}
	if err != nil {
		s.close()
	}
	return s, err
}

func (s *stdio) openPipes(withInput bool) (err error) {
	if withInput {
		s.stdin, s.childIn, err = inputPipe()
	} else {
		s.childIn, err = openRaw(os.DevNull, unix.O_RDONLY)
	}
	if err != nil {
		return err
	}
	s.stdout, s.childOut, err = outputPipe()
	if err != nil {
		return err
	}
	s.stderr, s.childErr, err = outputPipe()
	return err
}

func inputPipe() (ours *os.File, theirs rawFile, err error) {
	read, write, err := rawPipe()
	if err != nil {
		return nil, noFile, err
	}
	ours, err = write.polled("input")
	return ours, read, err
}

func outputPipe() (ours *os.File, theirs rawFile, err error) {
	read, write, err := rawPipe()
	if err != nil {
		return nil, noFile, err
	}
	ours, err = read.polled("output")
	return ours, write, err
}

func (s *stdio) openTerminal(size wire.Size) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer closeAll(master, slave)
	s.terminalPath = slave.Name()
	s.childIn, err = duplicate(slave)
	if err != nil {
		return err
	}
	// The library's file blocks, and so would ignore deadlines.
	ours, err := duplicate(master)
	if err != nil {
		return err
	}
	s.stdout, err = ours.polled(master.Name())
	if err != nil {
		return err
	}
	s.stdin = s.stdout
	s.resize(size)
	return nil
}

func duplicate(file *os.File) (rawFile, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return noFile, err
	}
	return rawFile(fd), nil
}

// childDescriptors returns the command's ends. It makes the command's user their owner, so
// that the command can open /dev/stdout and its terminal again.
func (s *stdio) childDescriptors(account Account) []uintptr {
	fds := []uintptr{uintptr(s.childIn), uintptr(s.childOut), uintptr(s.childErr)}
	if s.terminal {
		fds = []uintptr{fds[0], fds[0], fds[0]}
	}
	for i, fd := range fds {
		isDevNull := i == 0 && s.stdin == nil
		if account.UID != 0 && !isDevNull {
			_ = unix.Fchown(int(fd), int(account.UID), -1) // Not every system lets a pipe have an owner.
		}
	}
	return fds
}

// letAnyUserReopenOutput is for a server that starts as root, changes its user, and then opens
// /dev/stderr for its log. Only a process that has a pipe already can reach it that way.
func (s *stdio) letAnyUserReopenOutput() {
	_ = unix.Fchmod(int(s.childOut), 0o622) // Not every system lets a pipe have a mode.
	_ = unix.Fchmod(int(s.childErr), 0o622)
}

// commandStarted lets go of the command's input. The agent keeps both output pipes open until
// the command has ended. Otherwise each would wake it as the command exits, and each switch
// between the two processes empties an emulator's caches.
func (s *stdio) commandStarted() { closeChildEnds(&s.childIn) }

// close is for a command that did not start.
func (s *stdio) close() {
	closeChildEnds(&s.childIn, &s.childOut, &s.childErr)
	closeAll(s.stdin, s.stdout, s.stderr)
}

func closeChildEnds(ends ...*rawFile) {
	for _, end := range ends {
		if *end != noFile {
			end.close()
			*end = noFile
		}
	}
}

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
	// Another command that is starting has copies of these until it runs its program, and must
	// not be taken for a child that holds the output. The lock waits for that.
	syscall.ForkLock.RLock()
	closeChildEnds(&s.childOut, &s.childErr)
	syscall.ForkLock.RUnlock()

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
