// Package fileserver serves a host folder to a guest that is assumed hostile.
// It is where read-only, hidden and protected paths are enforced.
//
// The server follows no link: it walks each path one name at a time from the
// folder's descriptor, and the guest's kernel resolves links in the guest's own
// tree. It opens nothing but folders and regular files.
//
// The guest caches what it is told without a time limit. So the server tracks each name
// that it has described, and reports when the host changes one. File events make that
// prompt. What makes it certain is that before each command the server compares all
// those names with the disk, since some changes raise no event and events can be lost.
package fileserver

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Server serves one mount on one stream.
type Server struct {
	// mount.Host is always a folder. If the mount shows one file, onlyFile is its name there.
	mount    vm.Mount
	onlyFile string
	// readOnlyPaths are folded.
	readOnlyPaths []string

	hidden      *hidden
	credentials *credentials
	guard       *protect.Guard
	refusals    io.Writer
	gate        *Gate
	journal     *Journal
	// syncs are the Sync requests that run beside the others.
	syncs errgroup.Group

	// mu guards the rest. It is held until a reply is queued, so that the guest learns
	// of things in the order in which the server saw them.
	mu     sync.Mutex
	closed bool
	conn   *remotefs.Conn
	// folder is what the mount's host path named last, and root its descriptor.
	folder   *os.File
	root     int
	identity inode
	lock     *protect.Lock
	turn     turn

	handles    map[uint64]*handle
	lastHandle uint64
	files      openFiles
	lockers    map[uint64]*handle
	// created has the latest unawaited creations, oldest first.
	created []creation
	// lockedRanges counts the ranges of all lockers.
	lockedRanges int
	sorted       sortedNames
	// tracker is nil until a request has a tag. An older agent takes no reports of changes.
	tracker *tracker
	// awaiting is the tag of an AwaitChanges request that has no reply yet.
	awaiting  uint32
	pollTimer *time.Timer
	buffer    []byte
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

// New opens the folder of a mount that has passed Check.
func New(mount vm.Mount, options Options) (*Server, error) {
	s := &Server{
		readOnlyPaths: pathfold.FoldAll(options.ReadOnlyPaths),
		refusals:      options.Refusals,
		gate:          cmp.Or(options.Gate, &Gate{}),
		journal:       cmp.Or(options.Journal, &Journal{}),
		handles:       map[uint64]*handle{},
		files:         openFiles{recent: map[uint64]*handle{}, kept: map[uint64]*handle{}},
		lockers:       map[uint64]*handle{},
		turn:          turn{folders: map[string]int{}},
	}
	s.syncs.SetLimit(maxSyncs)
	if mount.IsFile {
		s.onlyFile = filepath.Base(mount.Host)
		mount.Host = filepath.Dir(mount.Host)
	}
	s.mount = mount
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
	s.endTurn()
	s.hidden.addLinkTargets(mount.Host)
	return s, nil
}

func (s *Server) hostPath(path string) string { return filepath.Join(s.mount.Host, path) }

// openRoot opens the mount's folder. It opens it again when another folder has taken its
// place, as happens to build folders.
func (s *Server) openRoot() error {
	if s.turn.rootChecked {
		return nil
	}
	var stat unix.Stat_t
	if s.folder != nil && unix.Lstat(s.mount.Host, &stat) == nil && inodeOf(&stat) == s.identity {
		s.turn.rootChecked = true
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
	s.turn.rootChecked = err == nil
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
	_ = s.syncs.Wait() // Each has given its error to the guest.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	open := slices.Concat(
		slices.Collect(maps.Values(s.handles)),
		slices.Collect(maps.Values(s.files.recent)),
		slices.Collect(maps.Values(s.files.kept)),
		slices.Collect(maps.Values(s.lockers)),
	)
	for _, h := range open {
		_ = s.close(h)
	}
	if s.tracker != nil {
		s.tracker.watcher.Close()
	}
	s.endTurn()
	s.lock.Close()
	_ = s.folder.Close()
}
