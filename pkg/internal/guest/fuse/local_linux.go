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
// answers the requests that the host's handle would.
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
	local := &localFile{file: os.NewFile(uintptr(fd), "the copy"), attr: attr}
	if err := local.file.Truncate(int64(attr.Size)); err != nil {
		local.close()
		return nil, err
	}
	return local, nil
}

// fill copies the content that ask reads from the host. Holes stay holes.
func (l *localFile) fill(ctx context.Context, ask func(remotefs.Request) (remotefs.Reply, error)) error {
	zeros := make([]byte, maxTransfer)
	for offset := int64(0); offset < int64(l.attr.Size); {
		if err := ctx.Err(); err != nil {
			return err
		}
		reply, err := ask(remotefs.Request{Op: remotefs.Read, Offset: offset, Size: maxTransfer})
		if err != nil || len(reply.Data) == 0 {
			return err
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

func (l *localFile) answer(q remotefs.Request) (remotefs.Reply, error) {
	switch q.Op {
	case remotefs.Stat, remotefs.Sync: // A file without a name does not outlast a crash.
		return remotefs.Reply{Attr: l.attr}, nil
	case remotefs.Read:
		data := make([]byte, q.Size)
		n, err := l.file.ReadAt(data, q.Offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return remotefs.Reply{Data: data[:n]}, err
	}
	now := time.Now().UnixNano()
	if err := l.change(q, now); err != nil {
		return remotefs.Reply{}, err
	}
	l.attr.Changed = now
	return remotefs.Reply{Attr: l.attr}, nil
}

func (l *localFile) change(q remotefs.Request, now int64) error {
	switch q.Op {
	case remotefs.Write:
		if q.Flags&remotefs.Append != 0 {
			q.Offset = int64(l.attr.Size)
		}
		if _, err := l.file.WriteAt(q.Data, q.Offset); err != nil {
			return err
		}
		return l.noteContent(now)
	case remotefs.SetSize:
		if err := l.file.Truncate(q.Offset); err != nil {
			return err
		}
		return l.noteContent(now)
	case remotefs.SetMode:
		l.attr.Mode = unix.S_IFREG | q.Mode&0o777
	case remotefs.SetTimes:
		if q.Accessed != remotefs.KeepTime {
			l.attr.Accessed = q.Accessed
		}
		if q.Modified != remotefs.KeepTime {
			l.attr.Modified = q.Modified
		}
	default:
		return unix.EINVAL
	}
	return nil
}

// noteContent brings the attributes up to date after a change of content.
func (l *localFile) noteContent(now int64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(l.file.Fd()), &stat); err != nil {
		return err
	}
	l.attr.Size, l.attr.Blocks, l.attr.Modified = uint64(stat.Size), uint64(stat.Blocks), now
	return nil
}
