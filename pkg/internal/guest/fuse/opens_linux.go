package fuse

import (
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/openfiles"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// An open file must outlive its name. For a name that the guest takes away, the host keeps the
// file until the kernel forgets it. But the host's programs delete and rename files without
// asking. So the mount looks which files are open, soon after any has been opened and at the end
// of each command, and has the host keep those.

const (
	// shortestScanPause is the time from an open until the look. Looks are further apart if
	// they would otherwise take more than one part in scanShare of the time.
	shortestScanPause = 100 * time.Millisecond
	scanShare         = 40
	// While a file is open for writing, the mount looks again at growing intervals, since a
	// close rings no alarm.
	longestScanPause = 30 * time.Second
)

type openTracker struct {
	// scan returns the open files. It is a field for the tests.
	scan func() map[uint64]openfiles.Access
	// alarm is nil if the kernel has none.
	alarm *openfiles.Alarm
	// scanning lets one goroutine look at a time.
	scanning sync.Mutex
}

func (t *openTracker) close() {
	if t.alarm != nil {
		t.alarm.Close()
	}
}

func (t *openTracker) mayHaveOpened() bool { return t.alarm == nil || t.alarm.HasRung() }

// trackOpens starts looking in the background.
func (m *Mount) trackOpens() {
	rung := make(chan struct{}, 1)
	alarm, err := openfiles.NewAlarm(m.private)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.opens.alarm = alarm
		go func() {
			for alarm.Wait() == nil {
				select {
				case rung <- struct{}{}:
				default:
				}
			}
		}()
	}
	m.inBackground(func() { m.scanFromTimeToTime(rung) })
}

func (m *Mount) scanFromTimeToTime(rung <-chan struct{}) {
	pause := shortestScanPause
	again := time.Second
	for {
		var timeout <-chan time.Time
		if m.opens.alarm == nil || m.keepsWriters() {
			timeout = time.After(again)
		}
		select {
		case <-m.ended:
			return
		case <-timeout:
			if m.opens.alarm != nil {
				again = min(2*again, longestScanPause)
			}
		case <-rung:
			again = time.Second
			select {
			case <-m.ended:
				return
			case <-time.After(pause):
			}
			if !m.opens.mayHaveOpened() {
				continue // A command has ended meanwhile.
			}
		}
		pause = max(shortestScanPause, scanShare*m.keepOpenFiles())
		m.refreshUsed()
	}
}

func (m *Mount) keepsWriters() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for n := range m.kept {
		if n.keptFor&remotefs.ForWriting != 0 && len(n.names) > 0 {
			return true
		}
	}
	return false
}

// keepOpenFiles has the host keep the files that are open now, and release the others. It is
// called without the mutex, and returns how long the look took.
func (m *Mount) keepOpenFiles() time.Duration {
	m.opens.scanning.Lock()
	defer m.opens.scanning.Unlock()
	began := time.Now()
	if m.opens.alarm != nil {
		m.opens.alarm.Rearm()
	}
	open := m.opens.scan()
	took := time.Since(began)

	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.host.link; l != nil {
		began := m.burst.created
		m.waitOn(l, func() bool { return m.burst.unconfirmed == 0 || m.burst.created != began })
	}
	for n := range m.kept {
		// One without a name is kept until the kernel forgets it, since a look can miss a file.
		if open[n.attr.Inode]|open[provisionalInode|n.id] == 0 && len(n.names) > 0 {
			m.release(n)
			n.despiteMode = false
		}
	}
	p := &pipeline{mount: m, link: m.host.link}
	for inode, access := range open {
		n := m.fileShownAs(inode)
		if n == nil || n.lookups == 0 || n.copy != nil {
			continue
		}
		wanted := remotefs.ForReading
		if access&openfiles.Writing != 0 {
			wanted |= remotefs.ForWriting
		}
		if n.keptFor == wanted || n.keptFor != 0 && len(n.names) == 0 {
			continue
		}
		m.setKept(n, wanted)
		// Without a link, the next one sees to it.
		if p.link != nil && p.awaitTurn() && n.keptFor != 0 {
			m.postKeep(p, n, func(error) {})
		}
	}
	if p.link != nil {
		p.finish()
	}
	m.host.flush()
	return took
}

func (m *Mount) setKept(n *node, access uint32) {
	n.keptFor = access
	if access == 0 {
		delete(m.kept, n)
	} else {
		m.kept[n] = true
	}
}

// postKeep asks the host to keep n with the access that it has in keptFor.
func (m *Mount) postKeep(p *pipeline, n *node, onFailure func(error)) {
	request := remotefs.Request{Op: remotefs.Keep, Flags: n.keptFor}
	if n.despiteMode {
		request.Flags |= remotefs.DespiteMode
	}
	c, err := m.callAbout(n, request)
	if err != nil {
		onFailure(err)
		return
	}
	p.post(c, func(_ remotefs.Reply, err error) {
		if err != nil {
			m.release(n)
			onFailure(err)
		}
	})
}

// release tells the host that it need not keep n.
func (m *Mount) release(n *node) {
	if n.keptFor != 0 {
		m.setKept(n, 0)
		m.postAndForget(remotefs.Request{Op: remotefs.Release, Inode: n.attr.Inode})
	}
}

// TakeFailure returns the error of a change that had seemed to succeed, if no program has been
// told of it yet.
func (m *Mount) TakeFailure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.burst.takeFailure(); err != nil {
		return errdefs.New(errdefs.From(err).Code,
			"a change in the mount %s had seemed to succeed, but failed on the host: %w", m.options.Dir, err)
	}
	return nil
}

// Flush returns once the host has all that the guest has written, and holds no lock or
// writable descriptor for a process that has ended. It does not wait for a host that is
// not attached. mayHaveOpenFiles is false if whoever used the mount has left no process behind.
func (m *Mount) Flush(mayHaveOpenFiles bool) {
	if mayHaveOpenFiles && m.opens.mayHaveOpened() || m.keepsWriters() {
		m.keepOpenFiles()
	}
	m.refreshUsed()

	m.mu.Lock()
	defer m.mu.Unlock()
	for n := range m.locks.files {
		m.dropEndedLocks(n)
	}
	l := m.host.link
	// Another call of Flush may have cleared mayHaveWriters, and still be waiting.
	isFlushed := !m.mayHaveWriters && m.flushes == 0 && m.host.changes == 0
	if l == nil || isFlushed || !m.waitOn(l, func() bool { return l.recovered }) {
		return
	}
	m.mayHaveWriters = false
	m.flushes++
	defer func() { m.flushes-- }()
	// The host answers in order, so this reply follows those of all earlier requests.
	_, _ = m.await(&call{request: remotefs.Request{Op: remotefs.CloseUnkept}, only: l})
}
