package fileserver

import (
	"errors"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/remotefs"
)

// maxHandles is how many files a guest may have open in one mount.
const maxHandles = 4096

// handle is an open regular file.
type handle struct {
	fd        int
	appending bool
}

func (s *Server) open(at place, flags, mode uint32) (remotefs.Reply, error) {
	if len(s.handles) >= maxHandles {
		return remotefs.Reply{}, unix.EMFILE
	}
	fd, stat, err := s.openFile(at, flags, mode)
	if err != nil {
		return remotefs.Reply{}, err
	}
	s.lastHandle++
	s.handles[s.lastHandle] = &handle{fd: fd}
	return remotefs.Reply{Handle: s.lastHandle, Attr: s.attrOf(stat)}, nil
}

func (s *Server) openFile(at place, flags, mode uint32) (int, *unix.Stat_t, error) {
	// Merely opening a device or a pipe can have an effect, so look first.
	if stat, err := at.stat(); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, nil, unix.ESTALE
	}
	fd, err := unix.Openat(at.dir, at.name, hostFlags(flags), mode&permissionBits)
	if err != nil {
		return 0, nil, err
	}
	stat, err := s.prepare(fd, flags)
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, stat, err
}

// hostFlags leaves out Truncate, which has to wait for the checks in prepare.
func hostFlags(flags uint32) int {
	host := unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	switch flags & (remotefs.ForReading | remotefs.ForWriting) {
	case remotefs.ForWriting:
		host |= unix.O_WRONLY
	case remotefs.ForReading | remotefs.ForWriting:
		host |= unix.O_RDWR
	}
	if flags&remotefs.Create != 0 {
		host |= unix.O_CREAT
	}
	if flags&remotefs.Exclusive != 0 {
		host |= unix.O_EXCL
	}
	return host
}

// prepare checks what was really opened, and readies it for writing.
func (s *Server) prepare(fd int, flags uint32) (*unix.Stat_t, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, unix.ESTALE
	}
	if err := s.hidden.allowFile(s.top(), &stat); err != nil || flags&remotefs.ForWriting == 0 {
		return &stat, err
	}
	// The kernel leaves these bits on when the writer is root.
	if stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		if err := unix.Fchmod(fd, uint32(stat.Mode&permissionBits)); err != nil { //nolint:unconvert // Mode is narrower on macOS.
			return nil, err
		}
	}
	if flags&remotefs.Truncate != 0 {
		if err := unix.Ftruncate(fd, 0); err != nil {
			return nil, err
		}
	}
	return &stat, unix.Fstat(fd, &stat)
}

func (s *Server) answerOnHandle(q remotefs.Request) (remotefs.Reply, error) {
	h, ok := s.handles[q.Handle]
	if !ok {
		return remotefs.Reply{}, unix.EBADF
	}
	var stat unix.Stat_t
	var err error
	switch q.Op {
	case remotefs.Read:
		data := s.scratch(int(min(q.Size, remotefs.MaxData)))
		n, err := unix.Pread(h.fd, data, q.Offset)
		return remotefs.Reply{Data: data[:max(n, 0)]}, err
	case remotefs.Write:
		return remotefs.Reply{}, h.write(q)
	case remotefs.Sync:
		return remotefs.Reply{}, unix.Fsync(h.fd)
	case remotefs.Close:
		delete(s.handles, q.Handle)
		return remotefs.Reply{}, unix.Close(h.fd)
	case remotefs.Stat:
	case remotefs.SetMode:
		err = unix.Fchmod(h.fd, q.Mode&permissionBits)
	case remotefs.SetSize:
		err = unix.Ftruncate(h.fd, q.Offset)
	case remotefs.SetTimes:
		if err = unix.Fstat(h.fd, &stat); err == nil {
			err = setTimes(h.fd, times(q, &stat))
		}
	default:
		err = unix.EINVAL
	}
	if err == nil {
		err = unix.Fstat(h.fd, &stat)
	}
	return remotefs.Reply{Attr: s.attrOf(&stat)}, err
}

// write appends on the host, because the guest's idea of the end is out of date
// when the host or a fork writes to the same file.
func (h *handle) write(q remotefs.Request) error {
	if appending := q.Flags&remotefs.Append != 0; appending != h.appending {
		status := 0
		if appending {
			status = unix.O_APPEND
		}
		if _, err := unix.FcntlInt(uintptr(h.fd), unix.F_SETFL, status); err != nil {
			return err
		}
		h.appending = appending
	}
	if _, err := unix.Seek(h.fd, q.Offset, io.SeekStart); err != nil {
		return err
	}
	for data := q.Data; len(data) > 0; {
		n, err := unix.Write(h.fd, data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		data = data[max(n, 0):]
	}
	return nil
}

// scratch returns a buffer for the data of the next reply.
func (s *Server) scratch(size int) []byte {
	s.buffer = slices.Grow(s.buffer[:0], size)
	return s.buffer[:size]
}
