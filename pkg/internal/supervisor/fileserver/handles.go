package fileserver

import (
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// maxHandles is how many descriptors a guest can have the server hold for one mount.
const maxHandles = 4096

// handle is an open regular file.
type handle struct {
	fd int
	// path is the name under which it was last found.
	path string
	// access has ForReading and ForWriting.
	access    uint32
	appending bool
	// checked says that each write has to pass checkEdit.
	checked bool
	// temporary says that the file has never had a name.
	temporary bool
	// used is when a request last needed it, and judged when it last passed judgeWriting.
	used, judged time.Time
}

func (h *handle) allows(access uint32) bool { return h.access&access == access }

func (h *handle) isWriter() bool { return h.allows(remotefs.ForWriting) }

func (s *Server) checkHandleCount() error {
	if len(s.handles)+len(s.files.kept)+len(s.lockers) >= maxHandles {
		return unix.EMFILE
	}
	return nil
}

// open answers Open and CreateFile.
func (s *Server) open(at place, request remotefs.Request) (remotefs.Reply, error) {
	if request.Op == remotefs.Open {
		if err := s.checkHandleCount(); err != nil {
			return remotefs.Reply{}, err
		}
	}
	h, err := s.openFile(at, request)
	if err != nil {
		return remotefs.Reply{}, err
	}
	attr, err := s.describe(h, request.Changes())
	if err != nil {
		_ = unix.Close(h.fd)
		return remotefs.Reply{}, err
	}
	reply := remotefs.Reply{Attr: attr}
	if request.Op == remotefs.Open {
		s.lastHandle++
		s.handles[s.lastHandle] = h
		reply.Handle = s.lastHandle
		return reply, nil
	}
	s.addRecent(attr.Inode, h)
	if !h.checked && hasRoom(h.fd) {
		reply.Flags = remotefs.Roomy
	}
	return reply, nil
}

// hasRoom reports whether a file's disk is far from full.
func hasRoom(fd int) bool {
	const plenty = 1 << 30
	var disk unix.Statfs_t
	return unix.Fstatfs(fd, &disk) == nil && disk.Bavail*uint64(disk.Bsize) >= plenty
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
	attr := s.attrOf(&stat)
	attr.Owner = h.owner()
	return attr, nil
}

// openFile opens a file with the request's Flags. A new one gets its Mode and Owner.
func (s *Server) openFile(at place, request remotefs.Request) (_ *handle, err error) {
	// Merely opening a device or a pipe can have an effect, so look first.
	stat, statErr := at.stat()
	if statErr == nil && request.Has(remotefs.Create) && request.Has(remotefs.Exclusive) {
		return nil, unix.EEXIST
	}
	if statErr == nil && !isRegular(stat) {
		return nil, unix.ESTALE
	}
	h := &handle{path: at.path}
	flags := request.Flags
	isNew := statErr != nil && request.Has(remotefs.Create)
	if request.Has(remotefs.ForWriting) {
		judge := s.guard.Write
		if isNew {
			judge = s.guard.ChecksContent // Create judges the name.
		}
		if err := s.judgeWriting(h, judge); err != nil {
			return nil, err
		}
	}
	if h.checked {
		flags |= remotefs.ForReading // checkEdit reads the old content
	}
	open := func() error { return h.openAt(at, flags, request.Mode&permissionBits|ownerReadWrite) }
	switch {
	case isNew:
		err = s.guard.Create(s.hostPath(at.path), protect.Entry{}, open)
		if err == nil {
			initialize(h.fd, request.Mode, request.Owner)
		}
	case request.Has(remotefs.DespiteMode):
		err = s.despiteMode(at.path, stat, func(mode uint32) error { return chmodAt(at, mode) }, open)
	default:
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

// openAt tries to open the file for reading too. Before a save, the agent copies an open
// file that has been deleted, and it can do that only through this handle.
func (h *handle) openAt(at place, flags, mode uint32) (err error) {
	h.access = flags&remotefs.ForWriting | remotefs.ForReading
	h.fd, err = unix.Openat(at.dir, at.name, hostFlags(flags|remotefs.ForReading), mode)
	if errors.Is(err, unix.EACCES) && flags&remotefs.ForReading == 0 {
		h.access = flags & remotefs.ForWriting
		h.fd, err = unix.Openat(at.dir, at.name, hostFlags(flags), mode)
	}
	return err
}

// despiteMode calls use, and if the file's mode forbids that, again with the mode lifted for
// a moment. The guest could do the same with chmod. Git writes its packs with mode 0444.
func (s *Server) despiteMode(
	path string, stat *unix.Stat_t, chmod func(mode uint32) error, use func() error,
) error {
	refusal := use()
	if !errors.Is(refusal, unix.EACCES) || s.allowChangeAt(path) != nil {
		return refusal
	}
	// Putting the mode back would undo the clearing of these bits.
	if isRegular(stat) && isSetID(stat) || s.hidden.allowFile(s.top(), stat) != nil {
		return refusal
	}
	if err := s.acquireLock(); err != nil {
		return err
	}
	mode := modeOf(stat) &^ unix.S_IFMT
	if s.allowChmod(path, stat, mode|ownerReadWrite) != nil {
		return refusal
	}
	result := refusal
	s.withoutEcho([]string{path}, func() {
		if chmod(mode|ownerReadWrite) == nil {
			result = use()
			_ = chmod(mode) // It has just worked.
		}
	})
	return result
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
	if isSetID(&stat) {
		if err := unix.Fchmod(h.fd, modeOf(&stat)&permissionBits); err != nil {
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
	return s.answerOnOpen(h, request)
}

// answerOnOpen carries out a request on an open file or folder.
func (s *Server) answerOnOpen(h *handle, request remotefs.Request) (remotefs.Reply, error) {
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
		attr, err := s.describe(h, false)
		return remotefs.Reply{Attr: attr}, err
	case remotefs.Read:
		data := s.replyBuffer(int(min(request.Size, remotefs.MaxData)))
		n, err := unix.Pread(h.fd, data, request.Offset)
		return remotefs.Reply{Data: data[:max(n, 0)]}, err
	case remotefs.Sync:
		return remotefs.Reply{}, s.sync(h, request.Tag)
	case remotefs.SeekData, remotefs.SeekHole:
		return h.seek(request)
	case remotefs.GetXattr:
		return s.getXattr(h, string(request.Data))
	case remotefs.ListXattrs:
		return s.listXattrs(h)
	}
	if err := s.change(h, &stat, request); err != nil {
		return remotefs.Reply{}, err
	}
	attr, err := s.describe(h, true)
	return remotefs.Reply{Attr: attr}, err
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
	}
	if err := s.allowChangeAt(h.path); err != nil {
		return err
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
	case remotefs.Allocate:
		if h.checked {
			return unix.ENOTSUP
		}
		if request.Offset < 0 || request.Length <= 0 || request.Offset > math.MaxInt64-request.Length {
			return unix.EINVAL
		}
		return allocate(h.fd, request.Mode, request.Offset, request.Length)
	case remotefs.SetOwner, remotefs.SetXattr, remotefs.RemoveXattr:
		chmod := func(mode uint32) error { return unix.Fchmod(h.fd, mode) }
		return s.despiteMode(h.path, stat, chmod, func() error { return s.changeXattr(h, stat, request) })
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

func (h *handle) seek(request remotefs.Request) (remotefs.Reply, error) {
	whence := unix.SEEK_DATA
	if request.Op == remotefs.SeekHole {
		whence = unix.SEEK_HOLE
	}
	offset, err := unix.Seek(h.fd, request.Offset, whence)
	return remotefs.Reply{Offset: offset}, err
}

// replyBuffer returns a buffer for the data of the next reply.
func (s *Server) replyBuffer(size int) []byte {
	s.buffer = slices.Grow(s.buffer[:0], size)
	return s.buffer[:size]
}
