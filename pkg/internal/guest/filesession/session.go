// Package filesession answers the requests of wire.CallFileSession with the system calls of
// this process. So it has exactly the permissions of the user that the process runs as.
package filesession

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Flag is the argument with which mirage-guest must call Serve. The user's home follows it.
const Flag = "--file-session"

// KindFlush is a frame for the agent, in place of a reply. The agent then waits until the host has
// all that was written to its folders, and replies with the outcome.
const KindFlush wire.Kind = 128

type session struct {
	conn *wire.Conn
	home string

	handles    map[uint64]*handle
	lastHandle uint64
	// buffer holds the data of a read until its reply has been sent.
	buffer []byte
}

// Serve answers requests until they end. Relative paths start in home, or in / if that is no folder.
func Serve(requests io.Reader, replies io.Writer, home string) error {
	if info, err := os.Stat(home); err != nil || !info.IsDir() {
		home = "/"
	}
	s := &session{conn: wire.NewConn(pipes{requests, replies}), home: home, handles: map[uint64]*handle{}}
	defer s.closeAll()
	for {
		kind, payload, err := s.conn.ReadFrame()
		if err != nil || kind == wire.KindEnd {
			return err
		}
		var request wire.FileRequest
		if err := wire.Unmarshal(payload, &request); err != nil {
			return err
		}
		if err := s.serve(&request); err != nil {
			return err
		}
	}
}

type pipes struct {
	io.Reader
	io.Writer
}

// serve carries out a request and sends its reply. It fails only if the stream does.
func (s *session) serve(request *wire.FileRequest) error {
	var data []byte
	var err error
	if request.Op == wire.FileWriteAt {
		_, data, err = s.conn.ReadFrame()
		if err != nil {
			return err
		}
	}
	var reply wire.FileReply
	h := s.handles[request.Handle]
	switch {
	case request.Handle == 0:
		reply, err = s.answerOnPath(request)
	case h == nil:
		err = unix.EBADF
	case request.Op == wire.FileWriteAt:
		err = h.writeAt(request.Offset, data)
	case request.Op == wire.FileReadAt:
		data, err = s.readAt(h, request.Offset, request.Count)
		if err == nil {
			return s.conn.WriteFrame(wire.KindData, data)
		}
	case request.Op == wire.FileClose:
		delete(s.handles, request.Handle)
		err = h.close()
		// A mount does not hear of a close, so only a flush can tell the client of a lost write.
		if err == nil && h.changed {
			return s.conn.WriteFrame(KindFlush, nil)
		}
	default:
		reply, err = h.answer(request)
	}
	reply.Failure = DescribeFailure(err)
	return s.conn.Send(&reply)
}

func (s *session) answerOnPath(request *wire.FileRequest) (reply wire.FileReply, err error) {
	name := s.absolute(request.Path)
	newName := s.absolute(request.NewPath)
	switch request.Op {
	case wire.FileOpen:
		reply.Handle, err = s.open(name, openFlags(request.Flags), request.Mode)
	case wire.FileOpenDir:
		reply.Handle, err = s.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	case wire.FileStat:
		reply.Attributes, err = statAt(unix.AT_FDCWD, name, 0)
	case wire.FileLstat:
		reply.Attributes, err = statAt(unix.AT_FDCWD, name, unix.AT_SYMLINK_NOFOLLOW)
	case wire.FileSetStat:
		err = retry(func() error { return target{name: name, fd: -1}.change(request.Changes) })
	case wire.FileStatFS:
		reply.FileSystem, err = statFS(name)
	case wire.FileMkdir:
		err = retry(func() error { return unix.Mkdir(name, request.Mode) })
	case wire.FileRmdir:
		err = retry(func() error { return unix.Rmdir(name) })
	case wire.FileRemove:
		err = retry(func() error { return unix.Unlink(name) })
	case wire.FileRename:
		err = renameToFreeName(name, newName)
	case wire.FileReplace:
		err = retry(func() error { return unix.Rename(name, newName) })
	case wire.FileLink:
		err = os.Link(name, newName)
	case wire.FileSymlink:
		err = os.Symlink(request.Path, newName)
	case wire.FileReadlink:
		reply.Path, err = os.Readlink(name)
	case wire.FileRealpath:
		reply.Path, err = realpath(name)
	case wire.FileOwnerNames:
		reply.Users = namesOf(request.UIDs, userName)
		reply.Groups = namesOf(request.GIDs, groupName)
	default:
		err = unix.ENOSYS
	}
	return reply, err
}

// absolute does not clean the path, since what ".." and a final slash mean depends on links.
func (s *session) absolute(name string) string {
	if name == "" || path.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(s.home, "/") + "/" + name
}

// retry repeats a system call that a signal of Go's runtime has interrupted, as it can in a mount.
func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// DescribeFailure returns nil for no error. It leaves out the path, which the host knows.
func DescribeFailure(err error) *wire.FileFailure {
	if err == nil {
		return nil
	}
	errno, isErrno := errors.AsType[unix.Errno](err)
	if !isErrno {
		return &wire.FileFailure{Code: api.CodeUnavailable, Message: err.Error()}
	}
	code := api.CodeUnavailable
	switch errno {
	case unix.ENOENT, unix.ENOTDIR:
		code = api.CodeNotFound
	case unix.EACCES, unix.EPERM, unix.EROFS:
		code = api.CodeDenied
	case unix.ENOSYS, unix.ENOTSUP:
		code = api.CodeUnsupported
	}
	return &wire.FileFailure{Code: code, Message: errno.Error()}
}
