package mcpserver

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/mark3labs/mcp-go/server"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	maxMessageSize = 32 << 20
	// stdioWorkers is the library's maximum. With its default of five, slow calls
	// would hold up the one that is meant to stop them.
	stdioWorkers = 100
)

// ServeStream serves one client until its input or ctx ends.
func (s *Server) ServeStream(ctx context.Context, client op.Client, in io.Reader, out io.Writer) error {
	stdio := server.NewStdioServer(s.protocol)
	server.WithWorkerPoolSize(stdioWorkers)(stdio)
	err := stdio.Listen(withClient(ctx, client), &boundedLines{source: in}, out)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// ClaimStdio moves stdin and stdout to descriptors that no child inherits, and
// puts /dev/null and stderr in their place. After it, nothing can read from the
// protocol or print into it by accident.
func ClaimStdio() (in, out *os.File, err error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, nil, err
	}
	defer null.Close()
	if in, err = swap(unix.Stdin, int(null.Fd())); err != nil {
		return nil, nil, err
	}
	out, err = swap(unix.Stdout, unix.Stderr)
	return in, out, err
}

func swap(fd, replacement int) (*os.File, error) {
	moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(moved), "mcp"), unix.Dup2(replacement, fd)
}

// boundedLines fails on a line that the library would buffer without end.
type boundedLines struct {
	source io.Reader
	length int
}

func (b *boundedLines) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	for _, c := range p[:n] {
		if b.length++; c == '\n' {
			b.length = 0
		}
	}
	if b.length > maxMessageSize {
		return 0, errdefs.New(errdefs.LimitExceeded, "a message is longer than %s", vm.FormatBytes(maxMessageSize)).
			WithHint("Send large files with file_copy.")
	}
	return n, err
}
