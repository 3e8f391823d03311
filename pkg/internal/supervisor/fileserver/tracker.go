package fileserver

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/folderwatch"
)

const (
	// maxTracked is how many names of a mount are tracked. The guest must ask for any other
	// each time. Folders get a little more, since every path leads through them.
	maxTracked        = 500_000
	maxTrackedFolders = maxTracked + 50_000
	// maxAbsent is how many missing names of one folder are tracked.
	maxAbsent = 1024
	// maxPending bounds the changes to untracked names that wait for a report.
	maxPending = 1 << 16
	// maxName is the most bytes that 255 characters take.
	maxName = 255 * 3
	// maxOwnStamps bounds the tracker's ownStamps.
	maxOwnStamps = 1 << 14
)

// stamp is the part of a file's attributes that shows a change. It is zero for a missing name.
type stamp struct {
	inode                   inode
	size, modified, changed int64
	mode, links             uint32
}

// stampOf takes nil for a missing name.
func stampOf(stat *unix.Stat_t) stamp {
	if stat == nil {
		return stamp{}
	}
	return stamp{
		inode:    inodeOf(stat),
		size:     stat.Size,
		modified: stat.Mtim.Nano(),
		changed:  stat.Ctim.Nano(),
		mode:     modeOf(stat),
		links:    uint32(linkCount(stat)),
	}
}

func (s stamp) exists() bool   { return s.mode != 0 }
func (s stamp) isFolder() bool { return s.mode&unix.S_IFMT == unix.S_IFDIR }

// isFresh reports whether a file changed so lately that a further change might leave its
// times as they are. Some file systems count them in steps of two seconds.
func isFresh(stat *unix.Stat_t) bool {
	return time.Since(time.Unix(stat.Ctim.Unix())).Abs() <= 2*time.Second
}

// eventsUpTo returns what must have happened to a name for it to have another stamp now.
func (s stamp) eventsUpTo(now stamp) remotefs.Events {
	switch {
	case s == now:
		return 0
	case !s.exists():
		return remotefs.Created
	case !now.exists():
		return remotefs.Deleted
	case s.inode != now.inode || s.mode&unix.S_IFMT != now.mode&unix.S_IFMT:
		return remotefs.Deleted | remotefs.Created
	case !s.isFolder() && (s.size != now.size || s.modified != now.modified):
		return remotefs.Written
	case s.mode != now.mode:
		return remotefs.AttributesChanged
	default:
		return 0
	}
}

// trackedName is what the guest was last told of a name.
type trackedName struct {
	stamp stamp
	// fresh says that the file may have changed since without getting another stamp.
	fresh bool
	// freshFromHost says that the host had just written it then. A program that writes through
	// a memory mapping raises no event, and changes the times only now and then.
	freshFromHost bool
	// folder is set if the name is a folder's.
	folder *trackedFolder
}

// trackedFolder holds the names that the guest knows in a folder.
type trackedFolder struct {
	// key is where it is. Its parent is nil once it is no longer tracked.
	key    nameKey
	id     folderwatch.ID
	names  map[string]*trackedName
	absent int
	// watched says that its changes raise events.
	watched bool
	// wasUnwatched says that it has lacked them at some time since it was last compared.
	wasUnwatched bool
	// ignoresCase says that the guest may know a file here by another spelling than an event's.
	ignoresCase bool
	// listed says that the guest has seen all of it, and so must hear of any new name.
	listed bool
	// searched is its stamp when it was last searched for new names.
	searched stamp
}

// nameKey is a name in a tracked folder. It follows that folder when the guest renames it.
type nameKey struct {
	parent *trackedFolder
	name   string
}

func (k nameKey) tracked() *trackedName { return k.parent.names[k.name] }

// detached returns a key to be stored. The name of another may keep a whole path in memory.
func (k nameKey) detached() nameKey { return nameKey{parent: k.parent, name: strings.Clone(k.name)} }

// tracker mirrors the guest's cache.
type tracker struct {
	watcher *folderwatch.Watcher
	// above has one name, "", which is the top of the mount.
	above *trackedFolder
	count int
	// byID has every folder. One folder can have two places, as it does in the middle of a move.
	byID      map[folderwatch.ID][]*trackedFolder
	unwatched map[*trackedFolder]bool
	// suspect are the folders that may have changes of which no event will tell.
	suspect map[*trackedFolder]bool

	// pending has the names whose changes wait for a report, and queue their order.
	pending map[nameKey]remotefs.Events
	queue   []nameKey
	// ownStamps has the stamps that the guest has lately given to files with several names.
	// The other names are out of date then, but nothing has happened that it does not know.
	ownStamps map[inode]stamp
	// echo is set while the server changes something.
	echo *echo
	// hasEchoed says that it has done so since followEvents last looked.
	hasEchoed bool
}

func newTracker(top string) *tracker {
	return &tracker{
		watcher:   folderwatch.New(top),
		above:     &trackedFolder{names: map[string]*trackedName{}},
		byID:      map[folderwatch.ID][]*trackedFolder{},
		unwatched: map[*trackedFolder]bool{},
		suspect:   map[*trackedFolder]bool{},
		pending:   map[nameKey]remotefs.Events{},
		ownStamps: map[inode]stamp{},
	}
}

// pathOf returns the path of a name, unless a folder around it is no longer tracked, or
// renames have taken it deeper than a request can reach.
func (t *tracker) pathOf(key nameKey) (string, bool) {
	var names []string
	for length := -1; key.parent != t.above; key = key.parent.key {
		length += len(key.name) + 1
		if key.parent == nil || length > remotefs.MaxPath {
			return "", false
		}
		names = append(names, key.name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/"), true
}

// keyOf returns the key of a path, if its folder is tracked.
func (t *tracker) keyOf(path string) (nameKey, bool) {
	key := nameKey{parent: t.above}
	if path == "" {
		return key, true
	}
	for name := range strings.SplitSeq(path, "/") {
		outer := key.tracked()
		if outer == nil || outer.folder == nil || len(name) > maxName || isSpecialName(name) {
			return nameKey{}, false
		}
		key = nameKey{parent: outer.folder, name: name}
	}
	return key, true
}

// folderAt returns the tracked folder at a path, or nil.
func (t *tracker) folderAt(path string) *trackedFolder {
	if key, found := t.keyOf(path); found && key.tracked() != nil {
		return key.tracked().folder
	}
	return nil
}

func parentOf(path string) string { return path[:max(strings.LastIndexByte(path, '/'), 0)] }

// add begins to track a name, as a missing one. It returns nil if there is no room.
func (t *tracker) add(key nameKey, now stamp) *trackedName {
	limit := maxTracked
	if now.isFolder() {
		limit = maxTrackedFolders
	}
	if t.count >= limit || !now.exists() && key.parent.absent >= maxAbsent {
		return nil
	}
	t.insert(key, &trackedName{})
	return key.tracked()
}

// update gives a tracked name a new stamp.
func (t *tracker) update(key nameKey, now stamp) {
	name := key.tracked()
	if !name.stamp.exists() {
		key.parent.absent--
	}
	if !now.exists() {
		key.parent.absent++
	}
	name.stamp = now
	if !now.isFolder() && name.folder != nil {
		t.dropFolder(name.folder)
		name.folder = nil
	}
}

// insert puts a name, which may be nil, where there is none.
func (t *tracker) insert(key nameKey, name *trackedName) {
	if name == nil {
		return
	}
	key = key.detached()
	key.parent.names[key.name] = name
	t.count++
	if !name.stamp.exists() {
		key.parent.absent++
	}
	if name.folder != nil {
		name.folder.key = key
	}
}

// take removes a name in order to insert it again. It returns nil if the name is not tracked.
func (t *tracker) take(key nameKey) *trackedName {
	name := key.tracked()
	if name == nil {
		return nil
	}
	delete(key.parent.names, key.name)
	t.count--
	if !name.stamp.exists() {
		key.parent.absent--
	}
	return name
}

// forget stops tracking a name and all that is under it.
func (t *tracker) forget(key nameKey) { t.discard(t.take(key)) }

// discard is for a name, which may be nil, that was taken and will not be inserted again.
func (t *tracker) discard(name *trackedName) {
	if name != nil && name.folder != nil {
		t.dropFolder(name.folder)
	}
}

func (t *tracker) dropFolder(folder *trackedFolder) {
	for name := range folder.names {
		t.forget(nameKey{parent: folder, name: name})
	}
	t.unwatch(folder)
	delete(t.suspect, folder)
	folder.key = nameKey{}
}

// watch asks for the events of the folder at a place.
func (t *tracker) watch(folder *trackedFolder, at place) {
	t.unwatch(folder)
	id := folder.key.tracked().stamp.inode
	folder.id = folderwatch.ID{Device: id.device, Number: id.number}
	t.byID[folder.id] = append(t.byID[folder.id], folder)
	if open, err := at.openFolder(); err == nil {
		fd := int(open.Fd())
		var stat unix.Stat_t
		isSame := unix.Fstat(fd, &stat) == nil && inodeOf(&stat) == id
		folder.watched = isSame && t.watcher.Add(fd, folder.id)
		folder.ignoresCase = ignoresCase(fd)
		_ = open.Close()
	}
	if !folder.watched {
		t.unwatched[folder] = true
	}
}

func (t *tracker) unwatch(folder *trackedFolder) {
	folder.watched = false
	delete(t.unwatched, folder)
	sharing, found := t.byID[folder.id]
	if !found {
		return
	}
	sharing = slices.DeleteFunc(sharing, func(other *trackedFolder) bool { return other == folder })
	t.byID[folder.id] = sharing
	if len(sharing) == 0 {
		delete(t.byID, folder.id)
		t.watcher.Remove(folder.id)
	}
}

// loseWatch notes that a folder's events may have stopped.
func (t *tracker) loseWatch(folder *trackedFolder) {
	folder.watched = false
	t.unwatched[folder] = true
	t.suspect[folder] = true
}

// loseEvents notes that events of any folder may be missing.
func (t *tracker) loseEvents() {
	for _, sharing := range t.byID {
		for _, folder := range sharing {
			t.loseWatch(folder)
		}
	}
}

// flag has a name reported, with these events after those that it has already.
func (t *tracker) flag(key nameKey, events remotefs.Events) {
	earlier, isPending := t.pending[key]
	key = key.detached()
	if !isPending {
		if len(t.queue) >= maxPending && key.tracked() == nil && key.parent != t.above {
			t.searchLater(key.parent)
			return
		}
		if len(t.queue) >= t.count+2*maxPending {
			t.shortenQueue()
		}
		t.queue = append(t.queue, key)
	}
	isTransient := earlier&(remotefs.Created|remotefs.Deleted) == remotefs.Created && key.tracked() == nil
	if events&remotefs.Deleted != 0 && isTransient {
		t.pending[key] = 0
		return
	}
	t.pending[key] = earlier | events
}

// popPending takes the first name from the queue, and returns its events.
func (t *tracker) popPending() remotefs.Events {
	key := t.queue[0]
	t.queue = t.queue[1:]
	events := t.pending[key]
	delete(t.pending, key)
	return events
}

// searchLater has a folder searched for new names, in place of a report of each.
func (t *tracker) searchLater(folder *trackedFolder) {
	if folder.key.parent != nil {
		folder.searched = stamp{}
		t.suspect[folder] = true
	}
}

// shortenQueue drops the names that are no longer tracked. They pile up if the guest takes
// no reports.
func (t *tracker) shortenQueue() {
	t.queue = slices.DeleteFunc(t.queue, func(key nameKey) bool {
		if key.tracked() != nil || key.parent == t.above {
			return false
		}
		delete(t.pending, key)
		t.searchLater(key.parent)
		return true
	})
}

// noteOwn records a stamp that the guest has given to a file.
func (t *tracker) noteOwn(now stamp) {
	if len(t.ownStamps) >= maxOwnStamps {
		clear(t.ownStamps)
	}
	if _, isKnown := t.ownStamps[now.inode]; isKnown || now.links > 1 && !now.isFolder() {
		t.ownStamps[now.inode] = now
	}
}

// hostEvents returns what the host must have done to a name for it to have another stamp now.
func (t *tracker) hostEvents(before, now stamp) remotefs.Events {
	own, isKnown := t.ownStamps[now.inode]
	if isKnown && before != now && before.inode == now.inode && own.changed >= before.changed {
		before = own
	}
	return before.eventsUpTo(now)
}
