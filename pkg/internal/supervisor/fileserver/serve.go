package fileserver

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// maxSyncs is how many Sync requests of a mount run at once.
const maxSyncs = 16

// errAnsweredLater says that the reply to a request is sent from elsewhere.
var errAnsweredLater = errors.New("answered later")

// Serve answers requests until the stream ends or breaks the protocol. Once ctx has
// ended it carries out no further request; the caller then closes the stream.
func (s *Server) Serve(ctx context.Context, stream io.ReadWriter) error {
	s.conn = remotefs.NewConn(unlockingStream{ReadWriter: stream, server: s})
	for {
		request, err := s.conn.NextRequest()
		if err != nil {
			return err
		}
		if err := s.serveBatch(ctx, request); err != nil {
			return err
		}
	}
}

// serveBatch serves a request and those that have arrived with it. Their replies travel
// together, since each write costs the guest an interrupt.
func (s *Server) serveBatch(ctx context.Context, request remotefs.Request) error {
	if err := s.gate.enter(ctx); err != nil {
		return err
	}
	defer s.gate.leave()
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.endTurn()
	for {
		err := s.serveRequest(request)
		if err != nil {
			return err
		}
		if !s.conn.HasNext() || ctx.Err() != nil {
			return s.flush()
		}
		request, err = s.conn.NextRequest()
		if err != nil {
			return err
		}
	}
}

func (s *Server) serveRequest(request remotefs.Request) error {
	if request.Changes() {
		s.gate.countChange()
	} else {
		s.releaseLock() // Some of the others take long.
	}
	reply, err := s.answerAndTrack(request)
	if request.Op == remotefs.Rename || request.Op == remotefs.Rmdir {
		s.forgetFolders()
	}
	if errors.Is(err, errAnsweredLater) {
		return nil
	}
	if err != nil {
		// A name that is missing can be tracked too.
		absence := remotefs.Attr{Tracked: reply.Attr.Tracked}
		reply = remotefs.Reply{Errno: linuxErrno(s.explain(request, err)), Attr: absence}
	}
	reply.Tag = request.Tag
	s.journal.record(request, reply)
	s.noteCreation(request, reply)
	return s.conn.Answer(reply)
}

func (s *Server) answerAndTrack(request remotefs.Request) (remotefs.Reply, error) {
	if !isWellFormed(request) {
		return remotefs.Reply{}, unix.EINVAL
	}
	if s.onlyFile != "" {
		if !suitsSingleFile(request) {
			return remotefs.Reply{}, unix.EINVAL
		}
		request.Path = s.onlyFile
	}
	if request.Tag == 0 {
		return s.answer(request)
	}
	s.startTracking()
	if request.Has(remotefs.FollowsCreation) {
		var err error
		request.Inode, err = s.inodeCreatedAt(request.Path)
		if err != nil {
			return remotefs.Reply{}, err
		}
	}
	if request.Changes() {
		return s.answerAndTrackChange(request)
	}
	describesPath := (request.Op == remotefs.Stat || request.Op == remotefs.SetLock) && !request.Nameless
	// Without a file, a Stat asks for whatever has the name.
	if describesPath && request.Op == remotefs.Stat && request.Inode == 0 && request.Handle == 0 {
		return s.lookUp(request.Path)
	}
	reply, err := s.answer(request)
	if describesPath && err == nil {
		reply.Attr = s.trackIfNamed(request.Path, reply.Attr)
	}
	return reply, err
}

// isWellFormed reports whether some agent could have sent a request.
func isWellFormed(request remotefs.Request) bool {
	switch {
	case request.Tag == 0:
		return request.Op <= remotefs.Usage
	case request.Op == remotefs.Unlink, request.Op == remotefs.Rmdir, request.Op == remotefs.Rename:
		return !request.Nameless
	default:
		return !request.Nameless || !createsName(request)
	}
}

// suitsSingleFile reports whether a request is about the top of the mount, and leaves
// its name alone.
func suitsSingleFile(request remotefs.Request) bool {
	switch request.Op {
	case remotefs.Unlink, remotefs.Rmdir, remotefs.Rename, remotefs.List, remotefs.ListNames,
		remotefs.CreateTemporary, remotefs.Readlink:
		return false
	default:
		return request.Path == "" && !createsName(request)
	}
}

func (s *Server) answer(request remotefs.Request) (remotefs.Reply, error) {
	if err := s.allowChange(request); err != nil {
		return remotefs.Reply{}, err
	}
	if request.Handle != 0 {
		return s.answerOnHandle(request)
	}
	switch request.Op {
	case remotefs.Usage:
		return s.usage()
	case remotefs.AwaitChanges, remotefs.CheckFolder, remotefs.CheckAll:
		return s.answerAboutChanges(request)
	case remotefs.Keep:
		return remotefs.Reply{}, s.keep(request)
	case remotefs.Release:
		s.release(request.Inode)
		return remotefs.Reply{}, nil
	case remotefs.CloseUnkept:
		s.closeRecentIf((*handle).isWriter)
		return remotefs.Reply{}, nil
	case remotefs.SetLock, remotefs.TestLock, remotefs.DropLocks:
		return s.answerAboutLock(request)
	case remotefs.Stat, remotefs.SetMode, remotefs.SetTimes:
		return s.answerByPathOrOpenFile(request)
	}
	if access, needsOpenFile := accessFor(request); needsOpenFile {
		return s.answerOnFile(request, access)
	}
	return s.answerByPath(request)
}

// answerByPathOrOpenFile opens nothing, since the file's mode may forbid that. It turns to
// an open file only if the path no longer leads to the one that is meant.
func (s *Server) answerByPathOrOpenFile(request remotefs.Request) (remotefs.Reply, error) {
	if !request.Nameless {
		reply, err := s.answerByPath(request)
		if request.Inode == 0 || !isStale(err) {
			return reply, err
		}
	}
	h := s.files.find(request.Inode)
	if h == nil {
		return remotefs.Reply{}, unix.ESTALE
	}
	if err := s.follow(h, request); err != nil {
		return remotefs.Reply{}, err
	}
	return s.answerOnOpen(h, request)
}

// isStale reports whether an error says that a path has lost the file that was meant.
func isStale(err error) bool { return hostfs.IsMissing(err) || errors.Is(err, unix.ESTALE) }

func (s *Server) answerByPath(request remotefs.Request) (remotefs.Reply, error) {
	if request.Changes() {
		if err := s.acquireLock(); err != nil {
			return remotefs.Reply{}, err
		}
	}
	if err := s.openRoot(); err != nil {
		return remotefs.Reply{}, err
	}
	locate := s.locate
	if createsName(request) {
		locate = s.locateNew
	}
	at, err := locate(request.Path)
	if err != nil {
		return remotefs.Reply{}, err
	}
	defer at.close()
	reply, err := s.answerAt(at, request)
	if errors.Is(err, unix.EACCES) && request.Has(remotefs.DespiteFolderMode) && request.Changes() {
		return s.answerDespiteFolderMode(at, request, err)
	}
	return reply, err
}

// answerDespiteFolderMode tries a refused request again, with its folder writable for a moment.
func (s *Server) answerDespiteFolderMode(
	at place, request remotefs.Request, refusal error,
) (reply remotefs.Reply, err error) {
	const ownerWrite = 0o200
	folder := place{dir: at.dir, name: ".", path: parentOf(at.path), borrowed: true}
	stat, err := folder.stat()
	if err != nil || stat.Mode&ownerWrite != 0 || s.allowChangeAt(folder.path) != nil {
		return reply, refusal
	}
	mode := modeOf(stat) &^ unix.S_IFMT
	if s.allowChmod(folder.path, stat, mode|ownerWrite) != nil {
		return reply, refusal
	}
	err = refusal
	s.withoutEcho([]string{folder.path, at.path}, func() {
		if chmodAt(folder, mode|ownerWrite) == nil {
			reply, err = s.answerAt(at, request)
			_ = chmodAt(folder, mode) // It has just worked.
		}
	})
	return reply, err
}

func createsName(request remotefs.Request) bool {
	switch request.Op {
	case remotefs.Mkdir, remotefs.Symlink, remotefs.Link, remotefs.CreateFile:
		return true
	default:
		return request.Op == remotefs.Open && request.Has(remotefs.Create)
	}
}

// answerAt carries out a request that names a path.
func (s *Server) answerAt(at place, request remotefs.Request) (remotefs.Reply, error) {
	var err error
	switch request.Op {
	case remotefs.Stat:
		stat, err := s.statMeant(at, request.Inode)
		return remotefs.Reply{Attr: s.attrOf(stat)}, err
	case remotefs.List:
		return s.list(at, request)
	case remotefs.ListNames:
		return s.listNames(at, request)
	case remotefs.Readlink:
		target := s.replyBuffer(remotefs.MaxPath)
		n, err := unix.Readlinkat(at.dir, at.name, target)
		return remotefs.Reply{Data: target[:max(n, 0)]}, err
	case remotefs.Open, remotefs.CreateFile:
		return s.open(at, request)
	case remotefs.CreateTemporary:
		return s.createTemporary(at, request)
	case remotefs.Rename:
		return s.keepRemoved(request, string(request.Data), func() error { return s.rename(at, request) })
	case remotefs.Unlink:
		return s.keepRemoved(request, at.path, func() error { return s.remove(at, 0) })
	case remotefs.Rmdir:
		return remotefs.Reply{}, s.remove(at, unix.AT_REMOVEDIR)
	case remotefs.Mkdir:
		err = s.mkdir(at, request)
	case remotefs.Symlink:
		err = s.symlink(at, string(request.Data))
	case remotefs.Link:
		err = s.link(at, request)
	case remotefs.SetMode, remotefs.SetSize, remotefs.SetTimes:
		err = s.setAttribute(at, request)
	default:
		err = unix.EINVAL
	}
	if err != nil {
		return remotefs.Reply{}, err
	}
	stat, err := at.stat()
	if err != nil {
		return remotefs.Reply{}, err
	}
	s.credentials.noteChange(at.path, stat)
	s.credentials.mark(at.path, stat)
	attr := s.attrOf(stat)
	attr.Owner = s.ownerAt(at.path)
	return remotefs.Reply{Attr: attr}, nil
}

// statMeant refuses a place that has another file than the guest means. Zero means any.
func (s *Server) statMeant(at place, inode uint64) (*unix.Stat_t, error) {
	stat, err := at.stat()
	if err == nil && inode != 0 && s.attrOf(stat).Inode != inode {
		return stat, unix.ESTALE
	}
	return stat, err
}

// sync flushes a file to its disk. That is slow, so other requests go on meanwhile if the
// reply can be told from theirs.
func (s *Server) sync(h *handle, tag uint32) error {
	if tag == 0 {
		return unix.Fsync(h.fd)
	}
	fd, err := unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	syncAndAnswer := func() error {
		reply := remotefs.Reply{Tag: tag}
		if err := errors.Join(unix.Fsync(fd), unix.Close(fd)); err != nil {
			reply.Errno = linuxErrno(err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		return errors.Join(s.conn.Answer(reply), s.conn.Flush())
	}
	if s.syncs.TryGo(syncAndAnswer) {
		return errAnsweredLater
	}
	return errors.Join(unix.Fsync(fd), unix.Close(fd))
}

func (s *Server) usage() (remotefs.Reply, error) {
	var disk unix.Statfs_t
	err := unix.Fstatfs(s.root, &disk)
	block := uint64(disk.Bsize)
	capacity := remotefs.Capacity{
		Bytes:     disk.Blocks * block,
		FreeBytes: disk.Bavail * block,
		Files:     disk.Files,
		FreeFiles: disk.Ffree,
	}
	return remotefs.Reply{Data: capacity.Encode()}, err
}
