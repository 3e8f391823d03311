package files

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// maxWatchedFolders and maxUnsentChanges bound the memory of one watch.
	maxWatchedFolders = 50_000
	maxUnsentChanges  = 100_000

	watchMask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVED_FROM |
		unix.IN_MOVED_TO | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR

	// inTransit stands for the path of a folder between the two events of its move. If it has
	// left the tree, the second never comes.
	inTransit = "\x00"
)

// watchedTree turns the events of an inotify instance into changes, and keeps its watches on the
// folders of a tree.
type watchedTree struct {
	fd          int
	top         string
	isRecursive bool
	// folders has the path of each watch descriptor, relative to top.
	folders map[int32]string
	// movedFolder and movedTemporary are the last events in which one of those left its name.
	movedFolder, movedTemporary event
	changes                     []wire.Change
}

// event is the kernel's struct inotify_event.
type event struct {
	watch        int32
	mask, cookie uint32
	name         string
}

func (e event) is(mask uint32) bool { return e.mask&mask != 0 }

func newWatchedTree(fd int, top string, isRecursive bool) (*watchedTree, error) {
	t := &watchedTree{fd: fd, top: top, isRecursive: isRecursive, folders: map[int32]string{}}
	return t, t.add(".", false)
}

// add watches a folder, and in a recursive watch those below it. A new folder may have been
// filled before its watch began, so its content is reported too, even if that is for a second time.
func (t *watchedTree) add(path string, isNew bool) error {
	absolute := filepath.Join(t.top, path)
	mask := uint32(watchMask)
	if path != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	watch, err := unix.InotifyAddWatch(t.fd, absolute, mask)
	if errors.Is(err, unix.ENOSPC) || len(t.folders) >= maxWatchedFolders {
		return errdefs.New(api.CodeLimitExceeded, "%s has too many folders to watch", t.top).
			WithHint("Watch a part of it. The limit is %d, or the guest's fs.inotify.max_user_watches.",
				maxWatchedFolders)
	}
	if err != nil {
		return &fs.PathError{Op: "watch", Path: absolute, Err: err}
	}
	t.folders[int32(watch)] = path
	if !t.isRecursive {
		return nil
	}
	entries, err := os.ReadDir(absolute)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := t.addEntry(filepath.Join(path, entry.Name()), entry, isNew); err != nil {
			return err
		}
	}
	return nil
}

func (t *watchedTree) addEntry(path string, entry fs.DirEntry, isNew bool) error {
	if isTemporary(entry.Name()) {
		return nil
	}
	if isNew {
		if len(t.changes) >= maxUnsentChanges {
			return t.errOverflow()
		}
		t.report(path, wire.Created)
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			t.report(path, wire.Written)
		}
	}
	if entry.IsDir() {
		return t.addInner(path, isNew)
	}
	return nil
}

// addInner is add for a folder below the top. If that has gone again, a later event says so.
func (t *watchedTree) addInner(path string, isNew bool) error {
	if !t.isRecursive || slices.Contains(kernelFolders, filepath.Join(t.top, path)) {
		return nil
	}
	err := t.add(path, isNew)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

// readQueued returns the changes that the kernel has at this moment, up to any that ends the watch.
func (t *watchedTree) readQueued() ([]wire.Change, error) {
	size, err := unix.IoctlGetInt(t.fd, unix.TIOCINQ)
	if err != nil || size == 0 {
		return nil, err
	}
	queued := make([]byte, size)
	size, err = unix.Read(t.fd, queued)
	if err != nil {
		return nil, err
	}
	for queued = queued[:size]; len(queued) > 0 && err == nil; {
		var next event
		next, queued = cutEvent(queued)
		err = t.handle(next)
	}
	changes := t.changes
	t.changes = nil
	return changes, err
}

// cutEvent takes the first of some events. The kernel only ever gives whole ones.
func cutEvent(queued []byte) (first event, rest []byte) {
	order := binary.NativeEndian
	end := unix.SizeofInotifyEvent + order.Uint32(queued[12:])
	return event{
		watch:  int32(order.Uint32(queued)),
		mask:   order.Uint32(queued[4:]),
		cookie: order.Uint32(queued[8:]),
		name:   unix.ByteSliceToString(queued[unix.SizeofInotifyEvent:end]),
	}, queued[end:]
}

func (t *watchedTree) handle(e event) error {
	folder, isWatched := t.folders[e.watch]
	switch {
	case e.is(unix.IN_Q_OVERFLOW):
		return t.errOverflow()
	case folder == "." && e.is(unix.IN_IGNORED|unix.IN_MOVE_SELF):
		return errdefs.New(api.CodeNotFound, "the watched folder %s has been deleted or moved", t.top).
			WithHint("To follow a folder that comes and goes, watch its parent recursively.")
	case e.is(unix.IN_IGNORED):
		delete(t.folders, e.watch)
	case !isWatched || strings.HasPrefix(folder, inTransit):
		// It has left the tree.
	case e.name == "":
		// It is about the folder itself, whose parent gets the same event.
	case isTemporary(e.name):
		if e.is(unix.IN_MOVED_FROM) {
			t.movedTemporary = e
		}
	default:
		return t.handleEntry(e, filepath.Join(folder, e.name))
	}
	return nil
}

func (t *watchedTree) handleEntry(e event, path string) error {
	switch {
	case e.is(unix.IN_MODIFY):
		t.report(path, wire.Written)
	case e.is(unix.IN_ATTRIB):
		t.report(path, wire.AttributesChanged)
	case e.is(unix.IN_DELETE):
		t.report(path, wire.Removed)
	case e.is(unix.IN_MOVED_FROM):
		t.report(path, wire.MovedAway)
		if e.is(unix.IN_ISDIR) {
			t.beginMove(e, path)
		}
	case e.is(unix.IN_MOVED_TO) && !e.is(unix.IN_ISDIR) && e.cookie == t.movedTemporary.cookie:
		// A file call has put its file in place. What it did to the temporary is told of that file.
		if strings.HasPrefix(t.movedTemporary.name, newFilePrefix) {
			t.report(path, wire.Created)
			t.report(path, wire.AttributesChanged)
		}
		t.report(path, wire.Written)
	case e.is(unix.IN_CREATE | unix.IN_MOVED_TO):
		t.report(path, wire.Created)
		if !e.is(unix.IN_ISDIR) {
			return nil
		}
		if e.is(unix.IN_MOVED_TO) && e.cookie == t.movedFolder.cookie {
			t.rename(inTransit, path)
		}
		return t.addInner(path, e.is(unix.IN_CREATE))
	}
	return nil
}

// beginMove keeps the watches of a folder that moves, since events of theirs may be waiting. It
// ends those of the folder that moved before it, if that has not turned up again.
func (t *watchedTree) beginMove(e event, path string) {
	for watch, folder := range t.folders {
		if strings.HasPrefix(folder, inTransit) {
			_, _ = unix.InotifyRmWatch(t.fd, uint32(watch)) // fails only if it has been deleted
			delete(t.folders, watch)
		}
	}
	t.movedFolder = e
	t.rename(path, inTransit)
}

// rename notes the new path of a folder, and of those below it.
func (t *watchedTree) rename(from, to string) {
	for watch, folder := range t.folders {
		if rest, ok := strings.CutPrefix(folder, from); ok && (rest == "" || rest[0] == '/') {
			t.folders[watch] = to + rest
		}
	}
}

func (t *watchedTree) report(path string, kind wire.ChangeKind) {
	t.changes = append(t.changes, wire.Change{Kind: kind, Path: path})
}

func (t *watchedTree) errOverflow() error {
	return errdefs.New(api.CodeLimitExceeded, "%s has changed faster than its watch was read", t.top).
		WithHint("Some changes were lost. Begin a new watch, and then list the folder.")
}

// isTemporary reports whether a name is one under which a file call prepares a file.
func isTemporary(name string) bool {
	prefix := strings.TrimRight(name, "0123456789")
	return prefix != name && (prefix == hostfs.PartialPrefix || prefix == newFilePrefix)
}
