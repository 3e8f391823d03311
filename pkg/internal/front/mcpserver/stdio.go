package mcpserver

import (
	"os"

	"golang.org/x/sys/unix"
)

// ClaimStdio moves stdin and stdout to descriptors that no child inherits, and
// puts /dev/null and stderr in their place. After it, nothing can read from the
// protocol or print into it by accident.
func ClaimStdio() (in, out *os.File, err error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, nil, err
	}
	defer null.Close()
	in, err = swap(unix.Stdin, int(null.Fd()))
	if err != nil {
		return nil, nil, err
	}
	out, err = swap(unix.Stdout, unix.Stderr)
	return in, out, err
}

// swap returns a private copy of fd, and makes fd itself refer to replacement.
func swap(fd, replacement int) (*os.File, error) {
	moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(moved), "mcp"), unix.Dup2(replacement, fd)
}
