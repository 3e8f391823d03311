package fake

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/guest/filesession"
)

// selfPath stands for mirage-guest. The guest cannot start the test's program in its place, since
// one with the race detector needs the host's libraries.
const selfPath = "(mirage-guest)"

// SelfPath names what Spawn runs inside this process.
func (s *system) SelfPath() string { return selfPath }

// fileSession is a file session that runs inside this process. The agent only ends it.
type fileSession struct {
	agent.Tree
	ended chan struct{}
}

func startFileSession(home string, stdio []uintptr) (agent.Tree, error) {
	stdin, err := duplicate(stdio[0])
	if err != nil {
		return nil, err
	}
	stdout, err := duplicate(stdio[1])
	if err != nil {
		_ = stdin.Close()
		return nil, err
	}
	session := fileSession{ended: make(chan struct{})}
	go func() {
		defer close(session.ended)
		defer stdin.Close()
		defer stdout.Close()
		_ = filesession.Serve(stdin, stdout, home) // The agent notices an early end.
	}()
	return session, nil
}

func duplicate(fd uintptr) (*os.File, error) {
	copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "pipe"), nil
}

// Kill has nothing to do, since the session ends with its pipes.
func (fileSession) Kill()    {}
func (fileSession) Release() {}

func (s fileSession) Wait() (syscall.WaitStatus, error) {
	<-s.ended
	return 0, nil
}
