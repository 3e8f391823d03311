package folderwatch

import (
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// The flags of an event, from Apple's FSEvents.h. This file builds on Linux too, to be tested there.
const (
	flagMustScanSubDirs = 0x1
	flagUserDropped     = 0x2
	flagKernelDropped   = 0x4
	flagRootChanged     = 0x20
	flagMount           = 0x40
	flagUnmount         = 0x80
	flagCreated         = 0x100
	flagRemoved         = 0x200
	flagInodeMetaMod    = 0x400
	flagRenamed         = 0x800
	flagModified        = 0x1000
	flagFinderInfoMod   = 0x2000
	flagChangeOwner     = 0x4000
	flagXattrMod        = 0x8000
	flagCloned          = 0x400000

	flagsOfLoss = flagMustScanSubDirs | flagUserDropped | flagKernelDropped |
		flagRootChanged | flagMount | flagUnmount
	flagsOfNaming = flagCreated | flagRemoved | flagRenamed | flagCloned
)

var pathKinds = flagKinds{
	// FSEvents has no flag for a close. It reports a write when the file is closed.
	{flagModified, Content | Closed},
	{flagInodeMetaMod | flagFinderInfoMod | flagChangeOwner | flagXattrMod, Attributes},
	{flagsOfNaming, Appeared},
}

// pathEvent is what FSEvents reports: a path, and all that has lately happened to it.
type pathEvent struct {
	path  string
	flags uint32
}

// pathQueue carries events from the system's thread to Drain.
type pathQueue struct {
	mu      sync.Mutex
	changed *sync.Cond
	events  []pathEvent
	// seen has the flags of all events since the last take, also of those that found no room.
	seen   uint32
	closed bool
}

func newPathQueue() *pathQueue {
	q := &pathQueue{}
	q.changed = sync.NewCond(&q.mu)
	return q
}

func (q *pathQueue) put(event pathEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.seen |= event.flags
	if len(q.events) < maxEvents {
		q.events = append(q.events, event)
	} else {
		q.seen |= flagUserDropped
	}
	q.changed.Broadcast()
}

func (q *pathQueue) take() (events []pathEvent, seen uint32) {
	q.mu.Lock()
	defer q.mu.Unlock()
	events, seen = q.events, q.seen
	q.events, q.seen = nil, 0
	return events, seen
}

func (q *pathQueue) wait() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.events) == 0 && !q.closed {
		q.changed.Wait()
	}
	if q.closed {
		return os.ErrClosed
	}
	return nil
}

func (q *pathQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}

// folderSet has the folders that were added.
type folderSet map[ID]bool

// drain turns the paths in a queue into the events of these folders. It asks the file system
// which folder a path is in, so neither an earlier move nor another spelling misleads it.
func (folders folderSet) drain(queue *pathQueue) (events []Event, lost bool) {
	paths, seen := queue.take()
	lost = seen&flagsOfLoss != 0
	if seen&flagRootChanged != 0 {
		// The stream stays with the top's path, which the folders have left.
		for id := range folders {
			events = append(events, Event{Folder: id, Kind: Unwatched})
		}
		clear(folders)
		return events, lost
	}
	for _, event := range paths {
		kind := pathKinds.of(event.flags)
		if kind == 0 {
			continue
		}
		path := filepath.Clean(event.path)
		self, exists := idAt(path)
		if !exists {
			// The flags add up and have no order, so only the file system knows how it ended.
			kind = Vanished
		}
		if parent, ok := idAt(filepath.Dir(path)); ok && folders[parent] {
			events = append(events, Event{Folder: parent, Name: filepath.Base(path), Kind: kind})
		}
		if !exists || !folders[self] {
			continue
		}
		if kind&Attributes != 0 {
			events = append(events, Event{Folder: self, Kind: Attributes})
		}
		// What happened in a folder just before it moved came under a path that no longer leads to it.
		lost = lost || event.flags&flagRenamed != 0
	}
	return events, lost
}

func idAt(path string) (id ID, exists bool) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return ID{}, false
	}
	return ID{Device: uint64(stat.Dev), Number: stat.Ino}, true //nolint:unconvert // Dev is narrower on macOS.
}
