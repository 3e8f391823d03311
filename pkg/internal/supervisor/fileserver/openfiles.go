package fileserver

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// The guest's opens and closes never reach the host. So a request opens its file by path,
// and the server leaves it open for the next one.

const (
	maxRecent = 256
	// A file that is open for writing cannot be run, and some watchers wait for its close.
	writerLinger = 100 * time.Millisecond
	readerLinger = 2 * time.Second
)

// openFiles are the files that requests find by their inode numbers.
type openFiles struct {
	// recent were used a moment ago.
	recent map[uint64]*handle
	// kept are open in the guest, which must be able to use them if they lose their names.
	kept map[uint64]*handle
	// timer closes recent files. It is nil while there are none.
	timer *time.Timer
}

// find returns an open file, or nil.
func (f *openFiles) find(inode uint64) *handle { return cmp.Or(f.kept[inode], f.recent[inode]) }

// accessFor returns what a request must be able to do with its file, if it needs that open.
func accessFor(request remotefs.Request) (access uint32, needsOpenFile bool) {
	switch request.Op {
	case remotefs.Read:
		return remotefs.ForReading, true
	case remotefs.Write, remotefs.Allocate:
		return remotefs.ForWriting, true
	case remotefs.SetSize:
		return remotefs.ForWriting, request.Tag != 0
	case remotefs.Sync, remotefs.SeekData, remotefs.SeekHole, remotefs.SetOwner,
		remotefs.GetXattr, remotefs.ListXattrs, remotefs.SetXattr, remotefs.RemoveXattr:
		return 0, true
	default:
		return 0, false
	}
}

func (s *Server) answerOnFile(request remotefs.Request, access uint32) (remotefs.Reply, error) {
	if request.Inode == 0 && s.onlyFile == "" {
		return s.answerOnFolder(request)
	}
	h, err := s.findOrOpen(request, access)
	if err != nil {
		return remotefs.Reply{}, err
	}
	return s.answerOnOpen(h, request)
}

func (s *Server) answerOnFolder(request remotefs.Request) (remotefs.Reply, error) {
	at, err := s.locateAnew(request.Path)
	if err != nil {
		return remotefs.Reply{}, err
	}
	defer at.close()
	folder, err := at.openFolder()
	if err != nil {
		return remotefs.Reply{}, err
	}
	defer folder.Close()
	return s.answerOnOpen(&handle{fd: int(folder.Fd()), path: at.path}, request)
}

// locateAnew is locate in whatever folder the mount's host path names now.
func (s *Server) locateAnew(path string) (place, error) {
	if err := s.openRoot(); err != nil {
		return place{}, err
	}
	return s.locate(path)
}

// findOrOpen returns the request's file. The caller does not close it.
func (s *Server) findOrOpen(request remotefs.Request, access uint32) (*handle, error) {
	// What may be written depends on the name, so a file that has moved is opened again.
	recent := s.files.recent[request.Inode]
	if recent != nil && recent.allows(access) && (request.Nameless || recent.path == request.Path) {
		recent.used = time.Now()
		return recent, s.follow(recent, request)
	}
	h, inode, err := s.openByPath(request, access)
	if err == nil {
		s.addRecent(inode, h)
		return h, nil
	}
	if recent != nil && recent.allows(access) && isStale(err) {
		return recent, s.follow(recent, request)
	}
	kept := s.files.kept[request.Inode]
	switch {
	case kept == nil || !isStale(err) && !errors.Is(err, unix.EACCES):
		return nil, err
	case kept.allows(access):
		return kept, s.follow(kept, request)
	case isStale(err):
		return nil, unix.EBADF
	default:
		return nil, err
	}
}

// openByPath opens the request's file if its path still leads to it, and returns its inode.
func (s *Server) openByPath(request remotefs.Request, access uint32) (*handle, uint64, error) {
	if request.Nameless {
		return nil, 0, unix.ESTALE
	}
	if access&remotefs.ForWriting != 0 {
		if err := s.acquireLock(); err != nil {
			return nil, 0, err
		}
	}
	at, err := s.locateAnew(request.Path)
	if err != nil {
		return nil, 0, staleIfMissing(err)
	}
	defer at.close()
	h, err := s.openFile(at, remotefs.Request{Flags: access | request.Flags&remotefs.DespiteMode})
	if err != nil {
		return nil, 0, staleIfMissing(err)
	}
	attr, err := s.describe(h, false)
	if err == nil && request.Inode != 0 && attr.Inode != request.Inode {
		err = unix.ESTALE
	}
	if err != nil {
		_ = s.close(h)
		return nil, 0, err
	}
	return h, attr.Inode, nil
}

func staleIfMissing(err error) error {
	if hostfs.IsMissing(err) {
		return unix.ESTALE
	}
	return err
}

func (s *Server) addRecent(inode uint64, h *handle) {
	s.closeRecent(inode)
	if len(s.files.recent) >= maxRecent {
		byUse := func(a, b *handle) int { return a.used.Compare(b.used) }
		middle := slices.SortedFunc(maps.Values(s.files.recent), byUse)[maxRecent/2].used
		s.closeRecentIf(func(other *handle) bool { return !other.used.After(middle) })
	}
	h.used = time.Now()
	s.files.recent[inode] = h
	if s.files.timer == nil {
		s.files.timer = time.AfterFunc(writerLinger, s.closeIdleFiles)
	}
}

func (s *Server) closeIdleFiles() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closeRecentIf(func(h *handle) bool {
		idle := time.Since(h.used)
		return idle >= readerLinger || idle >= writerLinger && h.isWriter()
	})
	if len(s.files.recent) == 0 {
		s.files.timer = nil
	} else {
		s.files.timer.Reset(writerLinger)
	}
	_ = s.flush() // Serve meets the same error.
}

func (s *Server) closeRecentIf(isDue func(*handle) bool) {
	for inode, h := range s.files.recent {
		if isDue(h) {
			s.closeRecent(inode)
		}
	}
}

func (s *Server) closeRecent(inode uint64) {
	if h := s.files.recent[inode]; h != nil {
		delete(s.files.recent, inode)
		_ = s.close(h) // Its writes have had their results.
	}
}

// holdIfBusy opens a file that the host has just changed. A program that saves by renaming
// may replace it again before the guest's reader has had its content. It reports whether
// that has happened already, since the stat was taken.
func (s *Server) holdIfBusy(at place, stat *unix.Stat_t) (isReplaced bool) {
	inode := s.attrOf(stat).Inode
	if !isRegular(stat) || !isFresh(stat) || s.files.recent[inode] != nil {
		return false
	}
	h, _, err := s.openByPath(remotefs.Request{Path: at.path, Inode: inode}, remotefs.ForReading)
	if err == nil {
		s.addRecent(inode, h)
	}
	return isStale(err)
}

// holdTries is how often a name is looked at, to tell the guest of a file that is held and not of one that has gone.
const holdTries = 8

// keep has a file stay open, with the request's access, until release.
func (s *Server) keep(request remotefs.Request) error {
	access := request.Flags & remotefs.ForWriting
	if s.files.kept[request.Inode] == nil {
		if err := s.checkHandleCount(); err != nil {
			return err
		}
	}
	h, err := s.findOrOpen(request, access)
	if err != nil {
		return err
	}
	if h == s.files.kept[request.Inode] {
		return nil
	}
	if access == 0 && h.isWriter() {
		// A program that the guest has built and is running must run on the host too.
		if reader, inode, err := s.openByPath(request, 0); err == nil {
			s.addRecent(inode, reader)
		}
	}
	s.promote(request.Inode)
	return nil
}

// promote turns a recent file into a kept one.
func (s *Server) promote(inode uint64) {
	h := s.files.recent[inode]
	if h == nil {
		return
	}
	delete(s.files.recent, inode)
	s.release(inode)
	s.files.kept[inode] = h
}

func (s *Server) release(inode uint64) {
	if h := s.files.kept[inode]; h != nil {
		delete(s.files.kept, inode)
		_ = s.close(h) // Its writes have had their results.
	}
}

// keepRemoved calls remove, which takes the name path from a file. If the request asks for
// it, that file is kept, since the guest cannot tell whether a process has it open.
func (s *Server) keepRemoved(
	request remotefs.Request, path string, remove func() error,
) (remotefs.Reply, error) {
	inode := request.Inode
	wanted := request.Has(remotefs.KeepRemoved) && inode != 0
	if wanted && s.files.kept[inode] == nil {
		// A file that cannot be opened can be removed all the same.
		_, _ = s.findOrOpen(remotefs.Request{Path: path, Inode: inode}, 0)
	}
	if err := remove(); err != nil || !wanted {
		return remotefs.Reply{}, err
	}
	if s.files.kept[inode] == nil && s.checkHandleCount() == nil {
		s.promote(inode)
	}
	if s.files.kept[inode] == nil {
		return remotefs.Reply{}, nil
	}
	return remotefs.Reply{Flags: remotefs.Kept}, nil
}

func (s *Server) createTemporary(folder place, request remotefs.Request) (remotefs.Reply, error) {
	if err := s.checkHandleCount(); err != nil {
		return remotefs.Reply{}, err
	}
	fd, err := openTemporary(folder)
	if err != nil {
		return remotefs.Reply{}, err
	}
	initialize(fd, request.Mode, request.Owner)
	h := &handle{
		fd:        fd,
		path:      path.Join(folder.path, "(temporary file)"),
		access:    remotefs.ForReading | remotefs.ForWriting,
		temporary: true,
	}
	attr, err := s.describe(h, false)
	if err != nil {
		_ = unix.Close(fd)
		return remotefs.Reply{}, err
	}
	s.release(attr.Inode)
	s.files.kept[attr.Inode] = h
	return remotefs.Reply{Attr: attr}, nil
}
