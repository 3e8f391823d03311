package fuse

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// changeInTurn makes changes in a new folder that fail, or show, if one is made twice or never.
func (r *rig) changeInTurn(dir string) error {
	if err := r.mkdir(dir); err != nil {
		return err
	}
	log, err := r.create(dir+"/log", 0o644)
	if err != nil {
		return err
	}
	return errors.Join(
		r.append(log, "1"),
		r.append(log, "2"),
		r.mkdir(dir+"/a"),
		r.rename(dir+"/a", dir+"/b", 0),
		r.remove(dir+"/b"),
		r.symlink("log", dir+"/soft"),
		r.remove(dir+"/soft"),
		r.link(log, dir+"/hard"),
	)
}

func (r *rig) wantChangedOnce(dir string) {
	r.t.Helper()
	r.wantNamesOnHost(dir, "hard", "log")
	r.wantOnHost(dir+"/hard", "12")
}

func TestAChangeIsMadeOnceWhereverTheStreamBreaks(t *testing.T) {
	for _, atWrite := range []bool{false, true} {
		r := newRig(t)
		for skip, broke := 0, true; broke; skip++ {
			dir := fmt.Sprint(skip)
			r.breakAfter(skip, atWrite)
			must(t, r.changeInTurn(dir))
			broke = r.cut.Swap(nil).skip.Load() < 0
			r.wantChangedOnce(dir)
			r.refresh()
		}
		r.eventually("no change is in flight", func(m *Mount) bool { return m.host.changes == 0 })
	}
}

// There are more processes than the host remembers outcomes.
func TestManyChangesInFlightAreEachMadeOnce(t *testing.T) {
	r := newRig(t)
	failures := make([]error, 100)
	var processes sync.WaitGroup
	for i := range failures {
		processes.Go(func() {
			if i%10 == 0 {
				r.breakAfter(i/10, i%20 == 0)
			}
			failures[i] = r.changeInTurn(fmt.Sprint(i))
			if i%10 == 0 {
				r.breakAfter(0, true)
			}
		})
	}
	processes.Wait()
	must(t, errors.Join(failures...))
	for i := range failures {
		r.wantChangedOnce(fmt.Sprint(i))
	}
}

func TestALostRefusalIsStillARefusal(t *testing.T) {
	r := newRig(t)
	r.putOnHost("full/file", "")
	r.find("full")
	r.refresh()
	r.breakAfter(0, true)
	r.wantError(r.remove("full"), unix.ENOTEMPTY)
}

// createInBurst makes a file whose writes are not awaited, however slow the machine is.
func (r *rig) createInBurst(name string) *inode {
	r.t.Helper()
	f, err := r.create(name, 0o600)
	must(r.t, err)
	r.locked(func(m *Mount) {
		m.burst.files = burstFiles
		m.burst.recent[0] = m.nodes[f.id]
		m.burst.created = m.burst.created.AddDate(0, 0, 1)
	})
	return f
}

func TestABurstArrivesWholeWhereverTheStreamBreaks(t *testing.T) {
	r := newRig(t)
	const files = 24
	for i := range files {
		f := r.createInBurst(fmt.Sprint(i))
		r.breakAfter(i/2%3, i%2 == 0)
		must(t, r.write(f, transferIn{}, "first"))
		must(t, r.setattr(f, setattrIn{Valid: setSize, Size: 2}))
		must(t, r.write(f, transferIn{Offset: 2}, "nal"))
		must(t, r.setattr(f, setattrIn{Valid: setMode | setModified, Mode: 0o755, Modified: 1234}))
	}
	r.cut.Store(nil)
	r.refresh()
	r.mount.Flush(false)
	for i := range files {
		r.wantOnHost(fmt.Sprint(i), "final")
		info, err := os.Stat(r.onHost(fmt.Sprint(i)))
		must(t, err)
		if info.Mode() != 0o755 || info.ModTime().Unix() != 1234 {
			t.Fatalf("file %d has mode %v and time %v", i, info.Mode(), info.ModTime())
		}
	}
}

// mkdirInBurst makes a folder in which files are made without a wait.
func (r *rig) mkdirInBurst(name string) {
	r.createInBurst("before" + strings.ReplaceAll(name, "/", "-"))
	must(r.t, r.mkdir(name))
	r.locked(func(m *Mount) { m.burst.created = m.burst.created.AddDate(0, 0, 1) })
}

func TestFilesMadeWithoutAWaitArriveWhereverTheStreamBreaks(t *testing.T) {
	r := newRig(t)
	for i := range 12 {
		folder := fmt.Sprint("d", i)
		r.mkdirInBurst(folder)
		r.breakAfter(i/2%3, i%2 == 0)
		f, err := r.create(folder+"/file.txt", 0o644)
		must(t, err)
		must(t, r.write(f, transferIn{}, "content"))
		r.wantContent(f, "content")
		r.cut.Store(nil)
		r.refresh()
		r.wantOnHost(folder+"/file.txt", "content")
	}
	must(t, r.compare(""))
}

func TestAFileMadeWithoutAWaitSparesOneThatTheHostMadeFirst(t *testing.T) {
	r := newRig(t)
	r.mkdirInBurst("d")
	r.whileDetached(func() {
		f, err := r.create("d/file.txt", 0o644)
		must(t, err)
		must(t, r.write(f, transferIn{}, "the guest's"))
		r.putOnHost("d/file.txt", "the host's")
	})
	r.mount.Flush(false)
	r.refresh()
	r.wantOnHost("d/file.txt", "the host's")
	r.wantContent(r.find("d/file.txt"), "the host's")
	r.wantError(r.mount.TakeFailure(), unix.EEXIST)
	must(t, r.mount.TakeFailure())
}

func TestAProtectedNameIsRefusedAtOnceInABurst(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{".config/mise.toml", ".git/commondir", ".git/hooks/run.sh"} {
		r.mkdirInBurst(path.Dir(name))
		_, err := r.create(name, 0o644)
		r.wantError(err, unix.EPERM)
	}
}

func TestAFailedUnawaitedWriteFailsTheNextCall(t *testing.T) {
	r := newRig(t)
	f := r.createInBurst("f")
	r.wantContent(f, "")
	r.whileDetached(func() {
		must(t, r.write(f, transferIn{}, "lost"))
		must(t, os.Chmod(r.onHost("f"), 0o400))
	})
	r.refresh()
	r.wantContent(f, "")
	_, err := r.create("next", 0o644)
	r.wantError(err, unix.EACCES)
	_, err = r.create("next", 0o644)
	must(t, err)
}

func TestEachOfTwoFlushesWaitsForTheHost(t *testing.T) {
	r := newRig(t)
	f := r.createInBurst("f")
	release := r.withholdReplies()
	must(t, r.write(f, transferIn{}, "content"))
	var flushes sync.WaitGroup
	for want := 1; want <= 2; want++ {
		flushes.Go(func() { r.mount.Flush(false) })
		r.eventually("the flush waits", func(m *Mount) bool { return m.flushes == want })
	}
	release()
	flushes.Wait()
	r.wantOnHost("f", "content")
}

func TestNoCommandWaitsForAHostThatHasGone(t *testing.T) {
	r := newRig(t)
	r.openNew("f", "", readWrite)
	r.withholdReplies()
	var calls sync.WaitGroup
	calls.Go(r.mount.Refresh)
	r.locked(func(m *Mount) { m.mayHaveWriters = true })
	calls.Go(func() { r.mount.Flush(true) })
	r.eventually("the flush waits", func(m *Mount) bool { return m.flushes == 1 })
	r.locked(func(m *Mount) { m.replaceLink(nil) })
	calls.Wait()
	r.mount.Refresh()
	r.mount.Flush(true)
}
