package fileserver

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/folderwatch"
)

// differences is what comparing one folder with the disk has found.
type differences struct {
	// names have other stamps than the guest was told, or are new.
	names []string
	// fresh may have been written without getting another stamp.
	fresh []string
	// searched is the folder's stamp, if no name can have arrived without changing it.
	searched stamp
	// isMissing says that the folder's path leads to no folder.
	isMissing bool
}

// eventDoubt says whether a file that the host has just written counts as written again, even
// in a folder whose events tell of no such thing.
type eventDoubt bool

const (
	trustEvents eventDoubt = false
	doubtEvents eventDoubt = true
)

// checkAll finds every change to what the guest knows, whether or not it raised an event.
func (s *Server) checkAll() {
	s.drainEvents()
	var folders []*trackedFolder
	for _, sharing := range s.tracker.byID {
		folders = append(folders, sharing...)
	}
	s.compare(folders, doubtEvents)
	s.tracker.flag(nameKey{parent: s.tracker.above}, 0)
}

// checkFolder is checkAll for one folder, and for the others as far as events tell.
func (s *Server) checkFolder(path string) {
	s.drainEvents()
	if folder := s.tracker.folderAt(path); folder != nil {
		s.compare([]*trackedFolder{folder}, trustEvents)
	}
}

// compare flags each name of the folders that is no longer as the guest was told.
func (s *Server) compare(folders []*trackedFolder, doubt eventDoubt) {
	t := s.tracker
	if len(folders) == 0 {
		return
	}
	s.endTurn()
	if s.openRoot() != nil {
		clear(t.suspect)
		t.flag(nameKey{parent: t.above}, 0)
		return
	}
	for _, folder := range folders {
		delete(t.suspect, folder)
		if !folder.watched {
			s.watchAgain(folder)
		}
	}

	found := make([]differences, len(folders))
	var next atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(folders)); i = next.Add(1) - 1 {
			found[i] = s.findDifferences(folders[i], doubt)
		}
	}
	var helpers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(folders)) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()

	for i, folder := range folders {
		folder.searched = found[i].searched
		if found[i].isMissing {
			t.flag(folder.key, 0)
		}
		for _, name := range found[i].names {
			t.flag(nameKey{parent: folder, name: name}, 0)
		}
		for _, name := range found[i].fresh {
			t.flag(nameKey{parent: folder, name: name}, remotefs.MayBeWritten)
		}
	}
}

// watchAgain tries once more to get a folder's events.
func (s *Server) watchAgain(folder *trackedFolder) {
	at, err := s.descendTo(folder)
	if err != nil {
		return
	}
	defer at.close()
	s.tracker.watch(folder, at)
	// What changed while it was not watched has raised no event.
	folder.wasUnwatched = true
}

func (s *Server) descendTo(folder *trackedFolder) (place, error) {
	path, isReachable := s.tracker.pathOf(folder.key)
	if !isReachable {
		return place{}, unix.ENAMETOOLONG
	}
	if path == "" {
		return s.top(), nil
	}
	return s.descend(strings.Split(path, "/"))
}

// findDifferences changes nothing but its folder's wasUnwatched, so many can run at once.
func (s *Server) findDifferences(folder *trackedFolder, doubt eventDoubt) (found differences) {
	at, err := s.descendTo(folder)
	if err != nil {
		return differences{isMissing: hostfs.IsMissing(err)}
	}
	defer at.close()
	trustsEvents := folderwatch.Synchronous && !folder.wasUnwatched
	folder.wasUnwatched = false

	var stat unix.Stat_t
	for name, tracked := range folder.names {
		var now stamp
		err := unix.Fstatat(at.dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil {
			now = stampOf(&stat)
		} else if !errors.Is(err, unix.ENOENT) {
			continue
		}
		if tracked.fresh && !trustsEvents || tracked.freshFromHost && doubt == doubtEvents {
			found.fresh = append(found.fresh, name)
		} else if now != tracked.stamp {
			found.names = append(found.names, name)
		}
	}

	if !folder.listed || unix.Fstat(at.dir, &stat) != nil {
		return found
	}
	if stampOf(&stat) != folder.searched {
		arrived, err := untrackedNames(at, folder)
		if err != nil {
			return found
		}
		found.names = append(found.names, arrived...)
	}
	if !isFresh(&stat) {
		found.searched = stampOf(&stat)
	}
	return found
}

// untrackedNames returns the names that a folder has on the disk, and the guest does not know.
func untrackedNames(at place, folder *trackedFolder) ([]string, error) {
	names, err := at.names()
	return slices.DeleteFunc(names, func(name string) bool { return folder.names[name] != nil }), err
}
