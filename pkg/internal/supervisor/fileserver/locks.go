package fileserver

import (
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// answerAboutLock gives each of the guest's lockers a descriptor of its own. So the host's
// kernel judges the guest's locks as it does any program's.
func (s *Server) answerAboutLock(request remotefs.Request) (remotefs.Reply, error) {
	key := request.Locker
	h := s.lockers[key]
	if request.Op == remotefs.DropLocks {
		if h == nil {
			return remotefs.Reply{}, nil
		}
		delete(s.lockers, key)
		return remotefs.Reply{}, s.close(h)
	}
	if h == nil {
		var err error
		h, err = s.openToLock(request)
		if err != nil {
			return remotefs.Reply{}, err
		}
		if request.Op == remotefs.TestLock {
			defer unix.Close(h.fd)
		} else {
			s.lockers[key] = h
		}
	} else if err := s.checkLocker(h, request); err != nil {
		return remotefs.Reply{}, err
	}
	if request.Op == remotefs.TestLock {
		return testLock(h.fd, request)
	}
	if err := setLock(h.fd, request); err != nil {
		return remotefs.Reply{}, err
	}
	attr, err := s.describe(h, false)
	reply := remotefs.Reply{Attr: attr}
	// Whoever had the lock before may have changed this file, or a journal beside it.
	if request.Has(remotefs.ForReading | remotefs.ForWriting) {
		s.checkFolder(parentOf(request.Path))
		if s.findNews() {
			reply.Flags = remotefs.HasChanges
		}
	}
	return reply, err
}

// checkLocker refuses a locker that has another file open than the request means.
func (s *Server) checkLocker(h *handle, request remotefs.Request) error {
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return err
	}
	if request.Inode != 0 && request.Inode != s.attrOf(&stat).Inode {
		return unix.ESTALE
	}
	return s.follow(h, request)
}

// openToLock opens a file for writing where the guest may, since a lock of fcntl that
// begins as a shared one may later become exclusive.
func (s *Server) openToLock(request remotefs.Request) (*handle, error) {
	if s.checkHandleCount() != nil {
		return nil, unix.ENOLCK
	}
	if request.Op == remotefs.SetLock && !request.Has(remotefs.WholeFile) && !s.wouldLoseSetID(request) {
		h, _, err := s.openByPath(request, remotefs.ForWriting)
		if err == nil || request.Has(remotefs.ForWriting) {
			return h, err
		}
	}
	h, _, err := s.openByPath(request, 0)
	return h, err
}

// wouldLoseSetID reports whether a lock is a shared one, on a file whose mode would change if
// it were opened for writing.
func (s *Server) wouldLoseSetID(request remotefs.Request) bool {
	at, stat, _ := s.look(request.Path)
	defer at.close()
	return !request.Has(remotefs.ForWriting) && stat != nil && isSetID(stat)
}

func setLock(fd int, request remotefs.Request) error {
	if !request.Has(remotefs.WholeFile) {
		return unix.FcntlFlock(uintptr(fd), setRecordLock, recordLock(request))
	}
	how := unix.LOCK_UN
	if request.Has(remotefs.ForWriting) {
		how = unix.LOCK_EX
	} else if request.Has(remotefs.ForReading) {
		how = unix.LOCK_SH
	}
	return unix.Flock(fd, how|unix.LOCK_NB)
}

func testLock(fd int, request remotefs.Request) (remotefs.Reply, error) {
	lock := recordLock(request)
	err := unix.FcntlFlock(uintptr(fd), getRecordLock, lock)
	reply := remotefs.Reply{Offset: lock.Start, Length: lock.Len}
	switch lock.Type {
	case unix.F_WRLCK:
		reply.Flags = remotefs.ForWriting
	case unix.F_RDLCK:
		reply.Flags = remotefs.ForReading
	}
	return reply, err
}

func recordLock(request remotefs.Request) *unix.Flock_t {
	lock := &unix.Flock_t{Type: unix.F_UNLCK, Start: request.Offset, Len: request.Length}
	if request.Has(remotefs.ForWriting) {
		lock.Type = unix.F_WRLCK
	} else if request.Has(remotefs.ForReading) {
		lock.Type = unix.F_RDLCK
	}
	return lock
}
