package fileserver

import (
	"errors"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// maxHandles is how many files a guest may have open in one mount.
const maxHandles = 4096

// handle is an open regular file.
type handle struct {
	fd int
	// path is the name under which it was opened.
	path      string
	appending bool
	// checked says that each write has to pass checkEdit.
	checked bool
}

func (s *Server) open(at place, flags, mode uint32) (remotefs.Reply, error) {
	if len(s.handles) >= maxHandles {
		return remotefs.Reply{}, unix.EMFILE
	}
	h, err := s.openFile(at, flags, mode)
	if err != nil {
		return remotefs.Reply{}, err
	}
	attr, err := s.describe(h, flags != remotefs.ForReading)
	if err != nil {
		_ = unix.Close(h.fd)
		return remotefs.Reply{}, err
	}
	s.lastHandle++
	s.handles[s.lastHandle] = h
	return remotefs.Reply{Handle: s.lastHandle, Attr: attr}, nil
}

// describe returns the attributes of an open file, which the guest may just have changed.
func (s *Server) describe(h *handle, changed bool) (remotefs.Attr, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return remotefs.Attr{}, err
	}
	if changed {
		s.credentials.noteChange(h.path, &stat)
	}
	return s.attrOf(&stat), nil
}

func (s *Server) openFile(at place, flags, mode uint32) (_ *handle, err error) {
	// Merely opening a device or a pipe can have an effect, so look first.
	stat, statErr := at.stat()
	if statErr == nil && !isRegular(stat) {
		return nil, unix.ESTALE
	}
	h := &handle{path: at.path}
	if flags&remotefs.ForWriting != 0 {
		h.checked, err = s.guard.Write(s.hostPath(at.path))
		if err != nil {
			return nil, err
		}
	}
	if h.checked {
		flags |= remotefs.ForReading // checkEdit reads the old content
	}
	open := func() (err error) {
		// Try to open it for reading too. Before a save, the agent copies an open file that
		// has been deleted, and it can do that only through this handle.
		readable := hostFlags(flags | remotefs.ForReading)
		h.fd, err = unix.Openat(at.dir, at.name, readable, mode&permissionBits)
		if errors.Is(err, unix.EACCES) && flags&remotefs.ForReading == 0 {
			h.fd, err = unix.Openat(at.dir, at.name, hostFlags(flags), mode&permissionBits)
		}
		return err
	}
	if statErr != nil && flags&remotefs.Create != 0 {
		err = s.guard.Create(s.hostPath(at.path), protect.Entry{}, open)
	} else {
		err = open()
	}
	if err != nil {
		return nil, err
	}
	if err := s.prepare(h, flags); err != nil {
		_ = unix.Close(h.fd)
		return nil, err
	}
	return h, nil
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
func (s *Server) prepare(h *handle, flags uint32) error {
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return err
	}
	if !isRegular(&stat) {
		return unix.ESTALE
	}
	if err := s.hidden.allowFile(s.top(), &stat); err != nil {
		return err
	}
	if flags&remotefs.ForWriting == 0 {
		return nil
	}
	// A write should clear setuid and setgid, but the kernel leaves them on for root.
	if stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		mode := uint32(stat.Mode & permissionBits) //nolint:unconvert // Mode is narrower on macOS.
		if err := unix.Fchmod(h.fd, mode); err != nil {
			return err
		}
	}
	if flags&remotefs.Truncate != 0 {
		return s.truncate(h, 0)
	}
	return nil
}

func (s *Server) truncate(h *handle, size int64) error {
	if h.checked {
		resize := remotefs.Request{Op: remotefs.SetSize, Offset: size}
		if err := s.checkEdit(h, resize); err != nil {
			return err
		}
	}
	return unix.Ftruncate(h.fd, size)
}

func (s *Server) answerOnHandle(request remotefs.Request) (remotefs.Reply, error) {
	h, ok := s.handles[request.Handle]
	if !ok {
		return remotefs.Reply{}, unix.EBADF
	}
	if request.Op == remotefs.Close {
		delete(s.handles, request.Handle)
		return remotefs.Reply{}, s.close(h)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return remotefs.Reply{}, err
	}
	if s.credentials.takenOver(h.path, &stat) {
		return remotefs.Reply{}, unix.ESTALE
	}

	switch request.Op {
	case remotefs.Stat:
		// The agent asks this before a save, after which another server must show the file.
		s.markOpenFile(h, &stat)
		return remotefs.Reply{Attr: s.attrOf(&stat)}, nil
	case remotefs.Read:
		data := s.replyBuffer(int(min(request.Size, remotefs.MaxData)))
		n, err := unix.Pread(h.fd, data, request.Offset)
		return remotefs.Reply{Data: data[:max(n, 0)]}, err
	case remotefs.Sync:
		return remotefs.Reply{}, unix.Fsync(h.fd)
	}
	if err := s.change(h, &stat, request); err != nil {
		return remotefs.Reply{}, err
	}
	attr, err := s.describe(h, true)
	return remotefs.Reply{Attr: attr}, err
}

func (s *Server) close(h *handle) error {
	var stat unix.Stat_t
	if unix.Fstat(h.fd, &stat) == nil {
		s.markOpenFile(h, &stat)
	}
	return unix.Close(h.fd)
}

// markOpenFile keeps a credential file that the guest wrote visible to later servers.
func (s *Server) markOpenFile(h *handle, open *unix.Stat_t) {
	if !s.credentials.isOwn(open) {
		return
	}
	// The mark is set by path, so that path must still name this file.
	var named unix.Stat_t
	if unix.Lstat(s.hostPath(h.path), &named) == nil && inodeOf(&named) == inodeOf(open) {
		s.credentials.mark(h.path, open)
	}
}

// change carries out a request that changes an open file.
func (s *Server) change(h *handle, stat *unix.Stat_t, request remotefs.Request) error {
	if h.checked {
		if err := s.acquireLock(); err != nil {
			return err
		}
		defer s.lock.Release()
	}
	switch request.Op {
	case remotefs.Write:
		if h.checked {
			if err := s.checkEdit(h, request); err != nil {
				return err
			}
		}
		return h.write(request)
	case remotefs.SetSize:
		return s.truncate(h, request.Offset)
	case remotefs.SetMode:
		if err := s.allowChmod(h.path, stat, request.Mode); err != nil {
			return err
		}
		return unix.Fchmod(h.fd, request.Mode&permissionBits)
	case remotefs.SetTimes:
		return setTimes(h.fd, requestedTimes(request, stat))
	default:
		return unix.EINVAL
	}
}

// write appends on the host, because the guest's idea of the end is out of date
// when the host or a fork writes to the same file.
func (h *handle) write(request remotefs.Request) error {
	appending := request.Flags&remotefs.Append != 0
	if appending != h.appending {
		status := 0
		if appending {
			status = unix.O_APPEND
		}
		if _, err := unix.FcntlInt(uintptr(h.fd), unix.F_SETFL, status); err != nil {
			return err
		}
		h.appending = appending
	}
	if _, err := unix.Seek(h.fd, request.Offset, io.SeekStart); err != nil {
		return err
	}
	for data := request.Data; len(data) > 0; {
		n, err := unix.Write(h.fd, data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		data = data[max(n, 0):]
	}
	return nil
}

// replyBuffer returns a buffer for the data of the next reply.
func (s *Server) replyBuffer(size int) []byte {
	s.buffer = slices.Grow(s.buffer[:0], size)
	return s.buffer[:size]
}
