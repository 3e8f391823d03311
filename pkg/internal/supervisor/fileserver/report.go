package fileserver

import (
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/folderwatch"
)

// A folder that cannot be watched is compared this often, or less often if that takes long.
const (
	pollInterval = 500 * time.Millisecond
	pollPause    = 20 // times as long as the last comparison took
)

// followEvents reports changes as their events arrive, until the server is closed.
func (s *Server) followEvents(watcher *folderwatch.Watcher) {
	for watcher.Wait() == nil {
		s.mu.Lock()
		if !s.closed {
			s.drainEvents()
			_ = s.flush() // Serve meets the same error.
		}
		s.mu.Unlock()
	}
}

func (s *Server) drainEvents() {
	s.drainEventsBut(func(nameKey, folderwatch.Kind) bool { return false })
}

// withoutEcho calls change, and drops the events that it raises at the given paths.
func (s *Server) withoutEcho(paths []string, change func()) {
	if s.tracker == nil {
		change()
		return
	}
	s.drainEvents()
	var keys []nameKey
	for _, path := range paths {
		if key, found := s.tracker.keyOf(path); found {
			keys = append(keys, key)
		}
	}
	change()
	s.drainEventsBut(func(key nameKey, kind folderwatch.Kind) bool {
		// Any change may close files, to make room for its own.
		return kind == folderwatch.Closed || slices.Contains(keys, key)
	})
}

func (s *Server) drainEventsBut(isEcho func(nameKey, folderwatch.Kind) bool) {
	t := s.tracker
	events, lost := t.watcher.Drain()
	for _, event := range events {
		for _, folder := range t.byID[event.Folder] {
			key := nameKey{parent: folder, name: event.Name}
			if folder.ignoresCase {
				t.suspect[folder] = true
			}
			if event.Kind&folderwatch.Unwatched != 0 {
				t.loseWatch(folder)
			}
			if isEcho(key, event.Kind) {
				continue
			}
			if event.Name != "" {
				t.flag(key, eventsOf(event.Kind))
			}
			// The folder's own times may have changed too.
			t.flag(folder.key, 0)
		}
	}
	if lost {
		for _, sharing := range t.byID {
			for _, folder := range sharing {
				t.loseWatch(folder)
			}
		}
	}
}

func eventsOf(kind folderwatch.Kind) (events remotefs.Events) {
	if !folderwatch.Synchronous {
		// It may be the late echo of the guest's own change. The stamps will tell what happened.
		return remotefs.MayBeWritten
	}
	meanings := [...]struct {
		kind   folderwatch.Kind
		events remotefs.Events
	}{
		{folderwatch.Appeared, remotefs.Created},
		{folderwatch.Vanished, remotefs.Deleted},
		{folderwatch.Content, remotefs.Written},
		{folderwatch.Attributes, remotefs.AttributesChanged},
		{folderwatch.Closed, remotefs.Closed | remotefs.MayBeWritten},
		{folderwatch.Appeared | folderwatch.Moved, remotefs.MovedHere},
		{folderwatch.Vanished | folderwatch.Moved, remotefs.MovedAway},
	}
	for _, meaning := range meanings {
		if kind&meaning.kind == meaning.kind {
			events |= meaning.events
		}
	}
	return events
}

// flush sends the queued replies, and a report of changes if the guest waits for one.
func (s *Server) flush() error {
	if s.tracker == nil {
		return s.conn.Flush()
	}
	if s.awaiting != 0 && s.tracker.hasChanges() {
		if reply := s.takeChanges(); len(reply.Data) > 0 {
			reply.Tag = s.awaiting
			s.awaiting = 0
			if err := s.conn.Answer(reply); err != nil {
				return err
			}
		}
	}
	if s.pollTimer == nil && len(s.tracker.unwatched) > 0 {
		s.pollTimer = time.AfterFunc(pollInterval, s.poll)
	}
	return s.conn.Flush()
}

// poll compares the folders that raise no events.
func (s *Server) poll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	began := time.Now()
	s.compare(slices.Collect(maps.Keys(s.tracker.unwatched)))
	if len(s.tracker.unwatched) == 0 {
		s.pollTimer = nil
	} else {
		s.pollTimer.Reset(max(pollInterval, pollPause*time.Since(began)))
	}
	_ = s.flush() // Serve meets the same error.
}

func (s *Server) answerAboutChanges(request remotefs.Request) (remotefs.Reply, error) {
	switch {
	case request.Tag == 0:
		return remotefs.Reply{}, unix.EINVAL
	case request.Op == remotefs.AwaitChanges:
		s.awaiting = request.Tag
		return remotefs.Reply{}, errAnsweredLater
	case request.Op == remotefs.CheckAll || s.onlyFile != "":
		s.checkAll()
	default:
		s.checkFolder(request.Path)
	}
	return s.takeChanges(), nil
}

// takeChanges returns a report of the pending changes, or of as many as fit.
func (s *Server) takeChanges() remotefs.Reply {
	t := s.tracker
	var reply remotefs.Reply
	// A folder that was replaced makes those in it suspect in turn. But more hidden names than
	// fit in the queue would keep their folder suspect for ever, so each is compared once.
	compared := map[*trackedFolder]bool{}
	for !reply.IsFull() {
		if len(t.queue) > 0 {
			s.reportNext(&reply)
			continue
		}
		var suspects []*trackedFolder
		for folder := range t.suspect {
			if !compared[folder] {
				compared[folder] = true
				suspects = append(suspects, folder)
			}
		}
		if len(suspects) == 0 {
			return reply
		}
		s.compare(suspects)
	}
	reply.More = true
	return reply
}

// reportNext adds the first pending name to a reply, unless there is nothing to tell of it.
func (s *Server) reportNext(reply *remotefs.Reply) {
	t := s.tracker
	key := t.queue[0]
	t.queue = t.queue[1:]
	// The name stays pending meanwhile, so that tracking it adds events and no new report.
	defer delete(t.pending, key)
	path, isTracked := t.pathOf(key)
	if !isTracked || s.onlyFile != "" && path != s.onlyFile {
		return
	}
	at, stat, err := s.look(path)
	defer at.close()
	if err != nil {
		return // It stays as the guest knows it, and is compared again at the next check.
	}
	var before stamp
	if name := key.tracked(); name != nil {
		before = name.stamp
	}

	change := remotefs.Change{Path: strings.TrimPrefix(path, s.onlyFile)}
	if stat == nil {
		if before.exists() {
			t.forget(key)
		} else if t.pending[key]&remotefs.Deleted == 0 || s.mayBeSecret(path) {
			return
		}
		change.Events = remotefs.Deleted | t.pending[key]&remotefs.MovedAway
		reply.AddChange(change)
		return
	}
	if t.pending[key] == 0 && before == stampOf(stat) {
		return
	}
	s.holdIfBusy(at, stat)
	change.Attr = s.track(at, stat, byHost)
	change.Events = t.pending[key]
	if change.Events&remotefs.Deleted != 0 {
		change.Events |= remotefs.Created
	}
	// No event will tell when the writer has finished.
	isPolled := !folderwatch.Synchronous || !key.parent.watched
	if isPolled && isRegular(stat) && change.Events&(remotefs.Created|remotefs.Written) != 0 {
		change.Events |= remotefs.Written | remotefs.Closed
	}
	reply.AddChange(change)
}

// mayBeSecret reports whether a name that is missing now may have been kept from the guest.
func (s *Server) mayBeSecret(path string) bool {
	return s.hidden.covers(path) || s.credentials.enabled()
}
