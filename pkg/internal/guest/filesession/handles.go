package filesession

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// handle is an open file or folder.
type handle struct {
	fd int
	// folder owns fd if that was opened as a folder.
	folder  *os.File
	appends bool
	// changed says that the file may have writes which a mount has yet to pass on.
	changed bool
}

func openFlags(flags wire.OpenFlags) int {
	// Without O_NONBLOCK, a named pipe or a terminal would hold up the whole session.
	bits := unix.O_NONBLOCK | unix.O_NOCTTY
	switch {
	case flags.Read && flags.Write:
		bits |= unix.O_RDWR
	case flags.Write:
		bits |= unix.O_WRONLY
	}
	if flags.Append {
		bits |= unix.O_APPEND
	}
	if flags.Create {
		bits |= unix.O_CREAT
	}
	if flags.Truncate {
		bits |= unix.O_TRUNC
	}
	if flags.Exclusive {
		bits |= unix.O_EXCL
	}
	return bits
}

func (s *session) open(name string, flags int, mode uint32) (uint64, error) {
	if len(s.handles) >= wire.MaxFileHandles {
		return 0, unix.EMFILE
	}
	opened := &handle{
		appends: flags&unix.O_APPEND != 0,
		changed: flags&(unix.O_CREAT|unix.O_TRUNC) != 0,
	}
	err := retry(func() (err error) {
		opened.fd, err = unix.Open(name, flags|unix.O_CLOEXEC, mode)
		return err
	})
	if err != nil {
		return 0, err
	}
	if flags&unix.O_DIRECTORY != 0 {
		opened.folder = os.NewFile(uintptr(opened.fd), name)
	}
	s.lastHandle++
	s.handles[s.lastHandle] = opened
	return s.lastHandle, nil
}

func (h *handle) answer(request *wire.FileRequest) (reply wire.FileReply, err error) {
	switch request.Op {
	case wire.FileSync:
		err = retry(func() error { return unix.Fsync(h.fd) })
	case wire.FileReadDir:
		reply.Entries, err = h.readDir(request.Count)
	case wire.FileStat:
		reply.Attributes, err = statOpen(h.fd)
	case wire.FileSetStat:
		h.changed = true
		err = retry(func() error { return target{fd: h.fd}.change(request.Changes) })
	default:
		err = unix.ENOSYS
	}
	return reply, err
}

func (h *handle) close() error {
	if h.folder != nil {
		return h.folder.Close()
	}
	return unix.Close(h.fd)
}

func (s *session) closeAll() {
	for _, h := range s.handles {
		_ = h.close() // Nobody is left to tell.
	}
}

// readAt returns fewer than count bytes only at the end of the file or before an error. Some
// clients rely on that, and a file in /proc gives one page at a time.
func (s *session) readAt(h *handle, offset int64, count int) ([]byte, error) {
	if s.buffer == nil {
		s.buffer = make([]byte, wire.MaxFileRead)
	}
	data := s.buffer[:min(max(count, 0), len(s.buffer))]
	filled := 0
	for filled < len(data) {
		n, err := unix.Pread(h.fd, data[filled:], offset+int64(filled))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil && filled == 0 {
			return nil, err
		}
		if n <= 0 {
			break
		}
		filled += n
	}
	return data[:filled], nil
}

func (h *handle) writeAt(offset int64, data []byte) error {
	h.changed = true
	for len(data) > 0 {
		n, err := h.writeSome(offset, data)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case n == 0:
			return io.ErrShortWrite
		}
		data = data[n:]
		offset += int64(n)
	}
	return nil
}

func (h *handle) writeSome(offset int64, data []byte) (int, error) {
	if h.appends {
		// Linux's pwrite would append too, but a Mac's would not.
		return unix.Write(h.fd, data)
	}
	return unix.Pwrite(h.fd, data, offset)
}

// readDir returns the next entries, and none only at the end.
func (h *handle) readDir(count int) ([]wire.FileEntry, error) {
	if h.folder == nil {
		return nil, unix.ENOTDIR
	}
	var entries []wire.FileEntry
	for len(entries) == 0 {
		names, err := h.folder.Readdirnames(min(max(count, 1), wire.MaxFilePage))
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			attributes, err := statAt(h.fd, name, unix.AT_SYMLINK_NOFOLLOW)
			// One name that has gone, or is a broken mount, must not hide the others.
			if err == nil {
				entries = append(entries, wire.FileEntry{Name: name, Attributes: attributes})
			}
		}
	}
	return entries, nil
}
