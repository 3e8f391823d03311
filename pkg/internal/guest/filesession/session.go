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

type session struct {
	home        string
	flushMounts func() error

	handles    map[uint64]*handle
	lastHandle uint64
	// buffer holds the data of a read until its reply has been sent.
	buffer []byte
}

// Serve answers requests until the stream ends. Relative paths start in home, or in / if that
// is no folder. flushMounts returns once the host has all that was written to its folders.
func Serve(stream io.ReadWriter, home string, flushMounts func() error) error {
	if info, err := os.Stat(home); err != nil || !info.IsDir() {
		home = "/"
	}
	s := &session{home: home, flushMounts: flushMounts, handles: map[uint64]*handle{}}
	defer s.closeAll()
	conn := wire.NewConn(stream)
	for {
		var request wire.FileRequest
		err := conn.Receive(&request)
		if errors.Is(err, wire.ErrBroken) {
			return nil
		}
		if err != nil {
			return err
		}
		reply, err := s.answer(&request)
		if err != nil {
			reply = wire.FileReply{Failure: describeFailure(err)}
		}
		if err := conn.Send(&reply); err != nil {
			return err
		}
	}
}

func (s *session) answer(request *wire.FileRequest) (reply wire.FileReply, err error) {
	if request.Handle != 0 {
		return s.answerOnHandle(request)
	}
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
		err = change(namedFile(name), request.Changes)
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

// describeFailure leaves out the path, which the host knows.
func describeFailure(err error) *wire.FileFailure {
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
