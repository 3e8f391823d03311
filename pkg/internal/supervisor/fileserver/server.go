// Package fileserver serves a host folder to a guest that is assumed hostile.
// It is where read-only, hidden and protected paths are enforced.
//
// The server follows no link: it walks each path one name at a time from the
// folder's descriptor, and the guest's kernel resolves links in the guest's own
// tree. It opens nothing but folders and regular files.
package fileserver

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Server serves one mount on one stream.
type Server struct {
	mount vm.Mount
	// folder is what the mount's host path named last, and root its descriptor.
	folder   *os.File
	root     int
	identity inode

	hidden      *hidden
	credentials *credentials
	guard       *protect.Guard
	lock        *protect.Lock
	refusals    io.Writer
	gate        *Gate
	journal     *Journal

	handles    map[uint64]*handle
	lastHandle uint64
	buffer     []byte
}

// Options are what a server needs of Mirage's own state.
type Options struct {
	// LockDir has the locks of host folders.
	LockDir string
	Ledger  credential.Ledger
	// Refusals receives a Refusal a line.
	Refusals io.Writer
	// Gate and Journal outlast a server. Without them it has its own.
	Gate    *Gate
	Journal *Journal
}

// lockTimeout is how long a change waits for another guest or a copy to finish its own.
const lockTimeout = 2 * time.Minute

// New opens the folder of a mount that has passed Check.
func New(mount vm.Mount, options Options) (*Server, error) {
	s := &Server{
		mount: mount, refusals: options.Refusals, handles: map[uint64]*handle{},
		gate: cmp.Or(options.Gate, &Gate{}), journal: cmp.Or(options.Journal, &Journal{}),
	}
	var err error
	if s.hidden, err = newHidden(mount); err != nil {
		return nil, err
	}
	if s.credentials, err = newCredentials(mount, options.Ledger); err != nil {
		return nil, err
	}
	if s.guard, err = protect.New(mount.Host, mount.Writable); err != nil {
		return nil, err
	}
	if s.lock, err = protect.OpenLock(options.LockDir, mount.Host); err != nil {
		return nil, err
	}
	if err := s.follow(); err != nil {
		s.Close()
		return nil, err
	}
	s.hidden.addLinkTargets(mount.Host)
	return s, nil
}

func (s *Server) hostPath(path string) string { return filepath.Join(s.mount.Host, path) }

// follow opens the folder, and does so again when another has taken its place,
// as happens to build folders.
func (s *Server) follow() error {
	var stat unix.Stat_t
	if s.folder != nil && unix.Lstat(s.mount.Host, &stat) == nil && inodeOf(&stat) == s.identity {
		return nil
	}
	folder, err := openResolved(s.mount.Host)
	if err != nil {
		return err
	}
	if s.folder != nil {
		_ = s.folder.Close()
	}
	s.folder, s.root = folder, int(folder.Fd())
	err = unix.Fstat(s.root, &stat)
	s.identity = inodeOf(&stat)
	return err
}

// openResolved refuses a path that has gained a link since it was checked. A
// guest that can write to a parent might have planted it.
func openResolved(path string) (*os.File, error) {
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return nil, errdefs.New(api.CodeInvalidArgument, "cannot mount %s: %w", path, unix.ENOTDIR).WithHint("Mount its folder, or copy it in with `mirage cp` (file_copy).")
	}
	if err != nil {
		return nil, errdefs.New(errdefs.From(err).Code, "cannot mount %s: %w", path, errors.Unwrap(err)).WithHint(unmountHint)
	}
	opened, errOpened := folder.Stat()
	resolved, errResolved := filepath.EvalSymlinks(path)
	named, errNamed := os.Lstat(path)
	if errors.Join(errOpened, errResolved, errNamed) != nil || resolved != path || !os.SameFile(opened, named) {
		_ = folder.Close()
		return nil, errdefs.New(api.CodeDenied, "cannot mount %s: a link has taken the place of a folder in that path", path).WithHint(unmountHint)
	}
	return folder, nil
}

const unmountHint = "Check the folder on the host. A VM that has this mount drops it with `mirage set NAME --unmount GUEST` (vm_configure)."

// Close releases the folder and what the guest has open. Serve must have returned.
func (s *Server) Close() {
	for _, h := range s.handles {
		_ = s.close(h)
	}
	clear(s.handles)
	s.lock.Close()
	_ = s.folder.Close()
}

// Serve answers requests until the stream ends or breaks the protocol. Once ctx has
// ended it carries out no further request; the caller then closes the stream.
func (s *Server) Serve(ctx context.Context, stream io.ReadWriter) error {
	conn := remotefs.NewConn(stream)
	for {
		request, err := conn.Next()
		if err != nil {
			return err
		}
		if err := s.serveRequest(ctx, conn, request); err != nil {
			return err
		}
	}
}

func (s *Server) serveRequest(ctx context.Context, conn *remotefs.Conn, request remotefs.Request) error {
	if err := s.gate.enter(ctx, request.Changes()); err != nil {
		return err
	}
	defer s.gate.leave()
	reply, err := s.answer(request)
	if err != nil {
		reply = remotefs.Reply{Errno: linuxErrno(s.report(err))}
	}
	s.journal.record(request, reply)
	return conn.Answer(reply)
}

func (s *Server) answer(q remotefs.Request) (remotefs.Reply, error) {
	switch {
	case s.mount.ReadOnly && q.Changes():
		return remotefs.Reply{}, unix.EROFS
	case q.Op == remotefs.Usage:
		return s.usage()
	case q.Handle != 0:
		return s.answerOnHandle(q)
	}
	if q.Changes() {
		if err := s.acquireLock(); err != nil {
			return remotefs.Reply{}, err
		}
		defer s.lock.Release()
	}
	if err := s.follow(); err != nil {
		return remotefs.Reply{}, err
	}
	locate := s.locate
	if makes(q) {
		locate = s.locateNew
	}
	at, err := locate(q.Path)
	if err != nil {
		return remotefs.Reply{}, err
	}
	defer at.close()
	return s.answerAt(at, q)
}

func (s *Server) acquireLock() error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), lockTimeout, unix.EBUSY)
	defer cancel()
	return s.lock.Acquire(ctx)
}

func makes(q remotefs.Request) bool {
	return q.Op == remotefs.Mkdir || q.Op == remotefs.Symlink || q.Op == remotefs.Link || q.Flags&remotefs.Create != 0
}

func (s *Server) usage() (remotefs.Reply, error) {
	var disk unix.Statfs_t
	err := unix.Fstatfs(s.root, &disk)
	block := uint64(disk.Bsize)
	capacity := remotefs.Capacity{Bytes: disk.Blocks * block, FreeBytes: disk.Bavail * block, Files: disk.Files, FreeFiles: disk.Ffree}
	return remotefs.Reply{Data: capacity.Encode()}, err
}

// inode identifies a file under whatever name it is reached.
type inode struct{ device, number uint64 }

//nolint:unconvert // The fields' widths differ between systems.
func inodeOf(stat *unix.Stat_t) inode { return inode{uint64(stat.Dev), stat.Ino} }

//nolint:unconvert // The fields' widths differ between systems.
func (s *Server) attrOf(stat *unix.Stat_t) remotefs.Attr {
	return remotefs.Attr{
		// The guest sees one device, so files of other devices need other numbers.
		Inode: stat.Ino ^ (inodeOf(stat).device^s.identity.device)<<40,
		Size:  uint64(stat.Size), Blocks: uint64(stat.Blocks),
		Accessed: stat.Atim.Nano(), Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano(),
		Mode: uint32(stat.Mode), Links: uint32(stat.Nlink),
	}
}

// linuxErrno numbers an error as a Linux guest does. Linux and macOS agree up to ERANGE, but for 11.
func linuxErrno(err error) uint32 {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.EAGAIN:
		return 11
	case unix.ENAMETOOLONG:
		return 36
	case unix.ENOTEMPTY:
		return 39
	case unix.ELOOP:
		return 40
	case unix.EILSEQ:
		return 84
	case unix.ENOTSUP:
		return 95
	case unix.ESTALE:
		return 116
	case unix.EDQUOT:
		return 122
	}
	if errno == 0 || errno > unix.ERANGE {
		return uint32(unix.EIO)
	}
	return uint32(errno)
}
