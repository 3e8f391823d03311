package fuse

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// localFile is a copy of a host file, on the guest's disk and without a name. It
// answers the requests that the host would.
type localFile struct {
	file *os.File
	// attr is what the kernel is told, so that the file seems the same as before.
	attr remotefs.Attr
}

// newLocalFile makes a file of the right size that is all one hole.
func newLocalFile(dir string, attr remotefs.Attr) (*localFile, error) {
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPERM) {
		// A live system, or one with an immutable root, has only its memory.
		fd, err = unix.MemfdCreate("mirage-mount", unix.MFD_CLOEXEC)
	}
	if err != nil {
		return nil, err
	}
	attr.Tracked = false
	local := &localFile{file: os.NewFile(uintptr(fd), "the copy"), attr: attr}
	if err := local.file.Truncate(int64(attr.Size)); err != nil {
		local.close()
		return nil, err
	}
	return local, nil
}

// fill copies the content that ask reads from the host. Holes stay holes.
func (l *localFile) fill(
	ctx context.Context, ask func(remotefs.Request) (remotefs.Reply, error),
) error {
	zeros := make([]byte, maxTransfer)
	for offset := int64(0); offset < int64(l.attr.Size); {
		if err := ctx.Err(); err != nil {
			return err
		}
		reply, err := ask(remotefs.Request{Op: remotefs.Read, Offset: offset, Size: maxTransfer})
		if err != nil {
			return err
		}
		if len(reply.Data) == 0 {
			return nil
		}
		if !bytes.HasPrefix(zeros, reply.Data) {
			if _, err := l.file.WriteAt(reply.Data, offset); err != nil {
				return err
			}
		}
		offset += int64(len(reply.Data))
	}
	return nil
}

func (l *localFile) close() { _ = l.file.Close() }

func (l *localFile) answer(request remotefs.Request) (remotefs.Reply, error) {
	switch request.Op {
	case remotefs.Stat, remotefs.Sync:
		// There is nothing to sync, since a file without a name does not outlast a crash.
		return remotefs.Reply{Attr: l.attr}, nil
	case remotefs.SeekData, remotefs.SeekHole:
		whence := unix.SEEK_DATA
		if request.Op == remotefs.SeekHole {
			whence = unix.SEEK_HOLE
		}
		offset, err := l.file.Seek(request.Offset, whence)
		return remotefs.Reply{Offset: offset}, err
	case remotefs.Read:
		data := make([]byte, request.Size)
		n, err := l.file.ReadAt(data, request.Offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return remotefs.Reply{Data: data[:n]}, err
	}
	now := time.Now().UnixNano()
	if err := l.change(request, now); err != nil {
		return remotefs.Reply{}, err
	}
	l.attr.Changed = now
	return remotefs.Reply{Attr: l.attr}, nil
}

func (l *localFile) change(request remotefs.Request, now int64) error {
	switch request.Op {
	case remotefs.Write:
		if request.Flags&remotefs.Append != 0 {
			request.Offset = int64(l.attr.Size)
		}
		if _, err := l.file.WriteAt(request.Data, request.Offset); err != nil {
			return err
		}
		return l.noteContent(now)
	case remotefs.SetSize:
		if err := l.file.Truncate(request.Offset); err != nil {
			return err
		}
		return l.noteContent(now)
	case remotefs.Allocate:
		err := unix.Fallocate(int(l.file.Fd()), request.Mode, request.Offset, request.Length)
		if err != nil {
			return err
		}
		return l.noteContent(now)
	default:
		return applyAttribute(&l.attr, request)
	}
}

// applyAttribute does to attr what a request would do to a file's mode, owner or times.
func applyAttribute(attr *remotefs.Attr, request remotefs.Request) error {
	switch request.Op {
	case remotefs.SetOwner:
		attr.Owner = request.Owner
	case remotefs.SetMode:
		attr.Mode = attr.Mode&unix.S_IFMT | request.Mode&permissionBits
	case remotefs.SetTimes:
		if request.Accessed != remotefs.KeepTime {
			attr.Accessed = request.Accessed
		}
		if request.Modified != remotefs.KeepTime {
			attr.Modified = request.Modified
		}
	default:
		return unix.ENOTSUP
	}
	return nil
}

// noteContent brings the attributes up to date after a change of content.
func (l *localFile) noteContent(now int64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(l.file.Fd()), &stat); err != nil {
		return err
	}
	l.attr.Size = uint64(stat.Size)
	l.attr.Blocks = uint64(stat.Blocks)
	l.attr.Modified = now
	return nil
}
