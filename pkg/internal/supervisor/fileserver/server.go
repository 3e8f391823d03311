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
	// ReadOnlyPaths are files and folders, relative to the top of the mount, that the guest
	// cannot change, since a read-only mount inside this one shows them.
	ReadOnlyPaths []string
}

// lockTimeout is how long a change waits for another guest or a copy to finish its own.
const lockTimeout = 2 * time.Minute

// New opens the folder of a mount that has passed Check.
func New(mount vm.Mount, options Options) (*Server, error) {
	s := &Server{
		mount:    mount,
		refusals: options.Refusals,
		handles:  map[uint64]*handle{},
		gate:     cmp.Or(options.Gate, &Gate{}),
		journal:  cmp.Or(options.Journal, &Journal{}),
	}
	var err error
	s.hidden, err = newHidden(mount)
	if err != nil {
		return nil, err
	}
	s.credentials, err = newCredentials(mount, options.Ledger)
	if err != nil {
		return nil, err
	}
	s.guard, err = protect.New(mount.Host, mount.Writable)
	if err != nil {
		return nil, err
	}
	s.lock, err = protect.OpenLock(options.LockDir, mount.Host)
	if err != nil {
		return nil, err
	}
	if err := s.openRoot(); err != nil {
		s.Close()
		return nil, err
	}
	s.hidden.addLinkTargets(mount.Host)
	return s, nil
}

func (s *Server) hostPath(path string) string { return filepath.Join(s.mount.Host, path) }

// openRoot opens the mount's folder. It opens it again when another folder has taken its
// place, as happens to build folders.
func (s *Server) openRoot() error {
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
	s.folder = folder
	s.root = int(folder.Fd())
	err = unix.Fstat(s.root, &stat)
	s.identity = inodeOf(&stat)
	return err
}

// openResolved refuses a path that has gained a link since it was checked. A
// guest that can write to a parent might have planted it.
func openResolved(path string) (*os.File, error) {
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return nil, errdefs.New(api.CodeInvalidArgument, "cannot mount %s: %w", path, unix.ENOTDIR).
			WithHint("Mount its folder, or copy it in with `mirage cp` (file_copy).")
	}
	if err != nil {
		code := errdefs.From(err).Code
		return nil, errdefs.New(code, "cannot mount %s: %w", path, errors.Unwrap(err)).
			WithHint(unmountHint)
	}
	if !namesWithoutLinks(path, folder) {
		_ = folder.Close()
		return nil, errdefs.New(api.CodeDenied,
			"cannot mount %s: a link has taken the place of a folder in that path", path).
			WithHint(unmountHint)
	}
	return folder, nil
}

// namesWithoutLinks reports whether path has no link in it, and names the open folder.
func namesWithoutLinks(path string, folder *os.File) bool {
	opened, err := folder.Stat()
	if err != nil {
		return false
	}
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil || resolved != path {
		return false
	}
	named, err := os.Lstat(path)
	return err == nil && os.SameFile(opened, named)
}

const unmountHint = "Check the folder on the host. " +
	"A VM that has this mount drops it with `mirage set NAME --unmount GUEST` (vm_configure)."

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

func (s *Server) serveRequest(
	ctx context.Context, conn *remotefs.Conn, request remotefs.Request,
) error {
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

func (s *Server) answer(request remotefs.Request) (remotefs.Reply, error) {
	switch {
	case s.mount.ReadOnly && request.Changes():
		return remotefs.Reply{}, unix.EROFS
	case request.Op == remotefs.Usage:
		return s.usage()
	case request.Handle != 0:
		return s.answerOnHandle(request)
	}
	if request.Changes() {
		if err := s.acquireLock(); err != nil {
			return remotefs.Reply{}, err
		}
		defer s.lock.Release()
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
	return s.answerAt(at, request)
}

func (s *Server) acquireLock() error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), lockTimeout, unix.EBUSY)
	defer cancel()
	return s.lock.Acquire(ctx)
}

func createsName(request remotefs.Request) bool {
	switch request.Op {
	case remotefs.Mkdir, remotefs.Symlink, remotefs.Link:
		return true
	default:
		return request.Flags&remotefs.Create != 0
	}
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
