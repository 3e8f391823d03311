package fileserver

import (
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// author says who made a name what it is now.
type author bool

const (
	// byHost stands for anyone but this guest, so a difference is a change to report.
	byHost  author = false
	byGuest author = true
)

const (
	// newContent are the events after which a name has another content.
	newContent = remotefs.Created | remotefs.Written
	// staleContent are those that have the guest drop the content.
	staleContent = newContent | remotefs.MayBeWritten
)

func (s *Server) startTracking() {
	if s.tracker != nil {
		return
	}
	s.tracker = newTracker(s.mount.Host)
	go s.followEvents(s.tracker.watcher)
}

// track records that the guest is being told of a place, and returns what to tell it.
// stat is nil if the name is missing, and then at needs only its path.
func (s *Server) track(at place, stat *unix.Stat_t, by author) remotefs.Attr {
	var owner remotefs.Owner
	if stat != nil {
		owner = s.ownerAt(at.path)
	}
	return s.trackWithOwner(at, stat, by, owner)
}

func (s *Server) trackWithOwner(
	at place, stat *unix.Stat_t, by author, owner remotefs.Owner,
) remotefs.Attr {
	var attr remotefs.Attr
	if stat != nil {
		attr = s.attrOf(stat)
		attr.Owner = owner
	}
	if key, found := s.keyFor(at.path); found {
		attr.Tracked = s.record(key, at, stat, by)
	}
	return attr
}

// keyFor returns the key of a path, after tracking the folders on the way if need be.
func (s *Server) keyFor(path string) (nameKey, bool) {
	if key, found := s.tracker.keyOf(path); found {
		return key, true
	}
	if len(path) > remotefs.MaxPath {
		return nameKey{}, false
	}
	outer, stat, _ := s.look(parentOf(path))
	defer outer.close()
	if stat == nil || !isFolder(stat) {
		return nameKey{}, false
	}
	s.track(outer, stat, byHost)
	return s.tracker.keyOf(path)
}

// look returns a place, which the caller must close, and what is there. Without an error, a
// nil stat means that the guest can see nothing there.
func (s *Server) look(path string) (place, *unix.Stat_t, error) {
	at, err := s.locateAnew(path)
	if err != nil {
		at = place{path: path, borrowed: true}
	} else {
		var stat *unix.Stat_t
		if stat, err = at.stat(); err == nil {
			return at, stat, nil
		}
	}
	if hostfs.IsMissing(err) {
		return at, nil, nil
	}
	return at, nil, err
}

// record is the heart of track. It reports whether there was room for the name.
func (s *Server) record(key nameKey, at place, stat *unix.Stat_t, by author) bool {
	t := s.tracker
	now := stampOf(stat)
	name := key.tracked()
	// A name that is not tracked is news only if the guest believes that it knows them all.
	isNews := by == byHost && (name != nil || key.parent.listed)
	if name == nil {
		name = t.add(key, now)
	}
	if name == nil {
		if now.exists() {
			key.parent.listed = false
		}
		return false
	}
	events := t.hostEvents(name.stamp, now)
	if isNews && name.stamp != now {
		t.flag(key, events)
	}
	if by == byGuest {
		t.noteOwn(now)
	}
	// Only a report ends this doubt, since nothing else has the guest drop the content.
	if stat != nil && !isFolder(stat) && isFresh(stat) {
		name.fresh = true
		if by == byHost && isRegular(stat) && events&newContent != 0 {
			name.freshFromHost = true
		}
	}
	isOtherFolder := name.folder != nil && name.stamp.inode != now.inode
	t.update(key, now)
	switch {
	case !now.isFolder():
		// There is nothing to watch.
	case name.folder == nil:
		name.folder = &trackedFolder{key: key.detached(), names: map[string]*trackedName{}}
		t.watch(name.folder, at)
	case isOtherFolder:
		t.watch(name.folder, at)
		t.suspect[name.folder] = true
	}
	return true
}

// noteListed records that the guest knows every name of a folder, and returns the flags
// of the reply.
func (s *Server) noteListed(path string) uint32 {
	folder := s.tracker.folderAt(path)
	if folder == nil {
		return 0
	}
	folder.listed = true
	folder.searched = stamp{}
	// Of a file system that cannot be watched, it is not known how it treats letter case.
	if folder.ignoresCase || !folder.watched {
		return 0
	}
	return remotefs.ExactNames
}

// lookUp answers a Stat for whatever has a name.
func (s *Server) lookUp(path string) (remotefs.Reply, error) {
	at, stat, err := s.look(path)
	for try := 1; stat != nil && s.holdIfBusy(at, stat) && try < holdTries; try++ {
		at.close()
		at, stat, err = s.look(path)
	}
	defer at.close()
	if err != nil {
		return remotefs.Reply{}, err
	}
	reply := remotefs.Reply{Attr: s.track(at, stat, byHost)}
	if stat == nil {
		return reply, unix.ENOENT
	}
	return reply, nil
}

// trackIfNamed tracks a file that the guest is being told of, if the path still leads to it.
func (s *Server) trackIfNamed(path string, attr remotefs.Attr) remotefs.Attr {
	at, stat, _ := s.look(path)
	defer at.close()
	if stat == nil || s.attrOf(stat).Inode != attr.Inode {
		return attr
	}
	s.holdIfBusy(at, stat)
	return s.track(at, stat, byHost)
}

// flagIfChanged is for a name that the guest is about to change. Afterwards its stamp would no
// longer show a change of the host's that has raised no event.
func (s *Server) flagIfChanged(path string) {
	key, found := s.tracker.keyOf(path)
	if !found || key.tracked() == nil {
		return
	}
	at, stat, err := s.look(path)
	at.close()
	if events := s.tracker.hostEvents(key.tracked().stamp, stampOf(stat)); err == nil && events != 0 {
		s.tracker.flag(key, events)
	}
}

// changeNameless carries out a change to a file that has lost its name. Some of the events
// still bear that name, which may be another file's by now.
func (s *Server) changeNameless(request remotefs.Request) (reply remotefs.Reply, err error) {
	h := s.files.find(request.Inode)
	if h == nil {
		return s.answer(request)
	}
	lastPath := h.path
	s.withoutEcho([]string{lastPath}, func() { reply, err = s.answer(request) })
	if key, found := s.tracker.keyOf(lastPath); found && key.tracked() != nil {
		s.tracker.flag(key, 0)
	}
	return reply, err
}

// answerAndTrackChange carries out a change, so that it is not reported back to the guest.
func (s *Server) answerAndTrackChange(request remotefs.Request) (reply remotefs.Reply, err error) {
	if request.Nameless {
		return s.changeNameless(request)
	}
	touched := []string{request.Path}
	if request.Op == remotefs.Rename || request.Op == remotefs.Link && len(request.Data) > 0 {
		touched = append(touched, string(request.Data))
	}
	s.withoutEcho(touched, func() {
		for _, path := range touched {
			s.flagIfChanged(path)
		}
		reply, err = s.answer(request)
	})
	if err != nil {
		return reply, err
	}

	switch request.Op {
	case remotefs.CreateTemporary:
		// It has no name to track.
	case remotefs.Unlink, remotefs.Rmdir:
		if key, found := s.tracker.keyOf(request.Path); found {
			s.tracker.forget(key)
		}
	case remotefs.Rename:
		reply.Attr = s.trackRename(request)
	case remotefs.Link:
		if len(touched) > 1 {
			s.trackOwn(touched[1], reply.Attr)
		}
		reply.Attr = s.trackOwn(request.Path, reply.Attr)
	default:
		reply.Attr = s.trackOwn(request.Path, reply.Attr)
	}
	if request.Op == remotefs.Mkdir && reply.Attr.Tracked {
		reply.Flags = s.noteListed(request.Path)
		if s.takesOrdinaryNames(request.Path, reply.Attr) {
			reply.Flags |= remotefs.Roomy
		}
	}
	return reply, nil
}

// trackOwn tracks a file that the guest has changed, if the path still leads to it. It looks
// again, because a change of the host's at the same moment has lost its event.
func (s *Server) trackOwn(path string, changed remotefs.Attr) remotefs.Attr {
	at, stat, _ := s.look(path)
	defer at.close()
	if stat != nil && s.attrOf(stat).Inode == changed.Inode {
		return s.trackWithOwner(at, stat, byGuest, changed.Owner)
	}
	if key, found := s.tracker.keyOf(path); found {
		s.tracker.flag(key, 0)
	}
	return changed
}

// trackRename moves what is tracked as the guest has moved it, and returns the attributes of
// the file that has the new name.
func (s *Server) trackRename(request remotefs.Request) remotefs.Attr {
	t := s.tracker
	from, hasFrom := s.keyFor(request.Path)
	to, hasTo := s.keyFor(string(request.Data))
	if !hasFrom || !hasTo {
		// The names stay where they were, and so are reported as gone at the next check.
		return remotefs.Attr{}
	}
	// The guest can ask for a move that its own kernel would refuse. If the host has allowed
	// it, neither name lies inside the other.
	moved := t.take(from)
	replaced := t.take(to)
	t.insert(to, moved)
	// What the guest has yet to hear of a file's content goes along with the file.
	ofMoved := t.pending[from] & staleContent
	ofReplaced := t.pending[to] & staleContent
	if ofMoved != 0 {
		t.flag(to, ofMoved)
	}
	if request.Has(remotefs.Exchange) {
		t.insert(from, replaced)
		t.flag(from, ofReplaced)
	} else {
		t.discard(replaced)
	}

	at, stat, _ := s.look(string(request.Data))
	defer at.close()
	if stat == nil || moved == nil || moved.stamp.inode != inodeOf(stat) {
		t.flag(to, 0)
		return remotefs.Attr{}
	}
	return s.track(at, stat, byGuest)
}
