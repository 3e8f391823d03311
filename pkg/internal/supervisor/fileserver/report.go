package fileserver

import (
	"iter"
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

// busyInterval is how often events are taken while the guest is making changes. Each of those
// raises an event, and waking for it would cost more than the change.
const busyInterval = 20 * time.Millisecond

// followEvents reports changes as their events arrive, until the server is closed.
func (s *Server) followEvents(watcher *folderwatch.Watcher) {
	for watcher.Wait() == nil {
		for s.reportEvents() {
			time.Sleep(busyInterval)
		}
	}
}

// reportEvents returns whether the guest has changed something since the last call.
func (s *Server) reportEvents() (isBusy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	s.drainEvents()
	_ = s.flush() // Serve meets the same error.
	isBusy = s.tracker.hasEchoed
	s.tracker.hasEchoed = false
	return isBusy
}

func (s *Server) drainEvents() {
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
			if t.echo != nil && t.echo.has(key, event.Kind) {
				continue
			}
			if event.Name != "" {
				s.flagEvent(key, eventsOf(event.Kind))
			}
			// The folder's own times may have changed too.
			t.flag(folder.key, 0)
		}
	}
	if lost {
		t.loseEvents()
	}
}

// flagEvent leaves out a deletion that would give away a name. That is decided now, because by
// the time of the report the guest may have moved the folder out from under its rule.
func (s *Server) flagEvent(key nameKey, events remotefs.Events) {
	name := key.tracked()
	if events&remotefs.Deleted != 0 && (name == nil || !name.stamp.exists()) && s.mayBeSecret(key) {
		events &^= remotefs.Deleted | remotefs.MovedAway
	}
	s.tracker.flag(key, events)
}

// mayBeSecret reports whether a name that is missing now may have been kept from the guest.
// A private key is known by its content and its mode, so it may have had any name.
func (s *Server) mayBeSecret(key nameKey) bool {
	path, _ := s.tracker.pathOf(key)
	return s.credentials.enabled() || s.hidden.covers(path)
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
	defer s.endTurn()
	if s.tracker == nil {
		return s.conn.Flush()
	}
	if s.awaiting != 0 {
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
	s.compare(slices.Collect(maps.Keys(s.tracker.unwatched)), trustEvents)
	if len(s.tracker.unwatched) == 0 {
		s.pollTimer = nil
	} else {
		s.pollTimer.Reset(max(pollInterval, pollPause*time.Since(began)))
	}
	_ = s.flush() // Serve meets the same error.
}

func (s *Server) answerAboutChanges(request remotefs.Request) (remotefs.Reply, error) {
	switch {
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
	var reply remotefs.Reply
	for next := range s.news() {
		if reply.IsFull() {
			reply.More = true
			break
		}
		reply.AddChange(s.report(next))
	}
	return reply
}

// findNews reports whether a report would have anything in it. The length of the queue would
// not do, since that tells of hidden files too.
func (s *Server) findNews() bool {
	for range s.news() {
		return true
	}
	return false
}

// sighting is what a pending name has now. stat is nil if the guest can see nothing there.
type sighting struct {
	key  nameKey
	at   place
	stat *unix.Stat_t
}

// news yields each pending name of which there is something to tell, and drops the others.
// The name at which the caller stops stays pending.
func (s *Server) news() iter.Seq[sighting] {
	return func(yield func(sighting) bool) {
		t := s.tracker
		// The events may be about the folders that this turn has open.
		s.endTurn()
		compared := map[*trackedFolder]bool{}
		for len(t.queue) > 0 || s.compareSuspects(compared) {
			if len(t.queue) == 0 {
				continue
			}
			next, isNews := s.sightAndHold(t.queue[0])
			if !isNews {
				t.popPending()
			}
			goesOn := !isNews || yield(next)
			next.at.close()
			if !goesOn {
				return
			}
		}
	}
}

// compareSuspects reports whether there was a suspect folder that had not been compared yet.
// A folder that was replaced makes those in it suspect in turn. But more hidden names than
// fit in the queue would keep their folder suspect for ever, so each is compared once.
func (s *Server) compareSuspects(compared map[*trackedFolder]bool) bool {
	var suspects []*trackedFolder
	for folder := range s.tracker.suspect {
		if !compared[folder] {
			compared[folder] = true
			suspects = append(suspects, folder)
		}
	}
	s.compare(suspects, trustEvents)
	return len(suspects) > 0
}

// sightAndHold is sight that also holds a busy file of which the guest is to be told.
func (s *Server) sightAndHold(key nameKey) (sighting, bool) {
	for try := 1; ; try++ {
		seen, isNews := s.sight(key)
		isReplaced := isNews && seen.stat != nil && s.holdIfBusy(seen.at, seen.stat)
		if !isReplaced || try == holdTries {
			return seen, isNews
		}
		seen.at.close()
	}
}

// sight looks at a pending name. The caller closes the place.
func (s *Server) sight(key nameKey) (_ sighting, isNews bool) {
	path, isTracked := s.tracker.pathOf(key)
	if !isTracked || s.onlyFile != "" && path != s.onlyFile {
		return sighting{at: place{borrowed: true}}, false
	}
	at, stat, err := s.look(path)
	seen := sighting{key: key, at: at, stat: stat}
	var before stamp
	if name := key.tracked(); name != nil {
		before = name.stamp
	}
	events := s.tracker.pending[key]
	switch {
	case err != nil:
		return seen, false // It stays as the guest knows it, and is compared again at the next check.
	case stat == nil:
		return seen, before.exists() || events&remotefs.Deleted != 0
	default:
		return seen, events != 0 || before != stampOf(stat)
	}
}

// report takes the first name from the queue, and returns what to tell the guest of it.
func (s *Server) report(seen sighting) remotefs.Change {
	t := s.tracker
	change := remotefs.Change{Path: strings.TrimPrefix(seen.at.path, s.onlyFile)}
	name := seen.key.tracked()
	if seen.stat == nil {
		change.Events = remotefs.Deleted | t.popPending()&remotefs.MovedAway
		if name != nil && name.stamp.exists() {
			t.forget(seen.key)
		}
		return change
	}
	// The name is still pending, so tracking it adds events and no new report.
	change.Attr = s.track(seen.at, seen.stat, byHost)
	change.Events = t.popPending()
	if change.Events&remotefs.Deleted != 0 {
		change.Events |= remotefs.Created
	}
	// No event will tell when the writer has finished.
	isPolled := !folderwatch.Synchronous || !seen.key.parent.watched
	if isPolled && isRegular(seen.stat) && change.Events&newContent != 0 {
		change.Events |= remotefs.Written | remotefs.Closed
	}
	if name != nil && change.Events&staleContent != 0 && !isFresh(seen.stat) {
		name.fresh = false
		name.freshFromHost = false
	}
	return change
}
