package sshserver

import (
	"io"
	"net"

	"github.com/mirage/mirage/pkg/internal/panics"
)

// OverPipes returns a transport that reads and writes a process's standard streams. Its Close ends
// a read or a write at once, which closing those files would not.
func OverPipes(stdin io.Reader, stdout io.Writer) net.Conn {
	transport, pipes := net.Pipe()
	carry := func(to io.Writer, from io.Reader) {
		defer panics.Log()
		defer pipes.Close()
		_, _ = io.Copy(to, from)
	}
	go carry(pipes, stdin)
	go carry(stdout, pipes)
	return transport
}
