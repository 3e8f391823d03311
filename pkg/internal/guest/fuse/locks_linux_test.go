package fuse

import (
	"maps"
	"math"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// fakeHolder is a process that has a lock until it is released.
type fakeHolder struct {
	once  sync.Once
	ended chan struct{}
}

func (h *fakeHolder) Ended() <-chan struct{} { return h.ended }
func (h *fakeHolder) Release()               { h.once.Do(func() { close(h.ended) }) }

func (h *fakeHolder) IsAlive() bool {
	select {
	case <-h.ended:
		return false
	default:
		return true
	}
}

func (r *rig) findHolder(caller, *node, bool) (lockHolder, error) {
	holder := &fakeHolder{ended: make(chan struct{})}
	r.holders = append(r.holders, holder)
	return holder, nil
}

// lockOnHost takes a lock on all of the file "f", as a program on the host does.
func (r *rig) lockOnHost() (*os.File, error) {
	file, err := os.OpenFile(r.onHost("f"), os.O_RDWR, 0)
	must(r.t, err)
	r.t.Cleanup(func() { _ = file.Close() })
	return file, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

func TestLockRangesAgreeWithALockOnEachByte(t *testing.T) {
	// The last byte of the model stands for all that follow.
	const last = 12
	draw := func(t *rapid.T, kinds ...uint32) fileLock {
		lock := fileLock{Start: rapid.Int64Range(0, last).Draw(t, "start")}
		lock.End = rapid.Int64Range(lock.Start, last).Draw(t, "end")
		if lock.End == last {
			lock.End = math.MaxInt64
		}
		lock.Type = rapid.SampledFrom(kinds).Draw(t, "type")
		return lock
	}
	rapid.Check(t, func(t *rapid.T) {
		var ranges lockRanges
		model := map[int64]uint32{}
		for range 20 {
			lock := draw(t, unix.F_RDLCK, unix.F_WRLCK, unix.F_UNLCK)
			ranges = ranges.set(lock)
			for b := lock.Start; b <= min(lock.End, last); b++ {
				model[b] = lock.Type
			}
			maps.DeleteFunc(model, func(_ int64, kind uint32) bool { return kind == unix.F_UNLCK })

			got := map[int64]uint32{}
			for _, held := range ranges {
				if kind, found := model[held.Start-1]; found && kind == held.Type {
					t.Fatalf("%v has neighbours of one type", ranges)
				}
				for b := held.Start; b <= min(held.End, last); b++ {
					got[b] = held.Type
				}
			}
			if !maps.Equal(got, model) {
				t.Fatalf("got %v, want %v", ranges, model)
			}

			wanted := draw(t, unix.F_RDLCK, unix.F_WRLCK)
			isBlocked := false
			for b, kind := range model {
				isExclusive := kind == unix.F_WRLCK || wanted.Type == unix.F_WRLCK
				isBlocked = isBlocked || isExclusive && wanted.Start <= b && b <= wanted.End
			}
			if _, found := ranges.conflict(wanted); found != isBlocked {
				t.Fatalf("%v in the way of %v: got %v", ranges, wanted, found)
			}
		}
	})
}

func TestALockBindsTheHostAcrossASaveUntilItsHolderEnds(t *testing.T) {
	r := newRig(t)
	f := r.openNew("f", "", readWrite)
	must(t, r.setLock(f, wholeFile(1, unix.F_WRLCK)))
	r.wantError(r.setLock(f, wholeFile(2, unix.F_RDLCK)), unix.EAGAIN)
	r.save()
	_, err := r.lockOnHost()
	r.wantError(err, unix.EAGAIN)
	must(t, r.append(f, "content"))

	r.locked(func(*Mount) { r.holders[0].Release() })
	r.mount.Flush(true)
	_, err = r.lockOnHost()
	must(t, err)
}

func TestAWaitForALockEndsWithASignalOrTheLock(t *testing.T) {
	r := newRig(t)
	f := r.openNew("f", "old", readWrite)
	r.wantContent(f, "old")
	onHost, err := r.lockOnHost()
	must(t, err)
	unique, interrupted := r.start(opSetlkw, f, encode(wholeFile(1, unix.F_WRLCK)), nil)
	_, granted := r.start(opSetlkw, f, encode(wholeFile(2, unix.F_WRLCK)), nil)
	must(t, r.send(opInterrupt, 0, 0, encode(unique)))
	r.wantError(<-interrupted, unix.EINTR)

	r.putOnHost("f", "new")
	must(t, onHost.Close())
	must(t, <-granted)
	r.wantContent(f, "new")
}

func TestALostLockFailsItsDescriptorAndNoOther(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"another has it": func(r *rig) {
			_, err := r.lockOnHost()
			must(r.t, err)
		},
		"another has written": func(r *rig) { r.putOnHost("f", "content") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			f := r.openNew("f", "content", readWrite)
			must(t, r.setLock(f, wholeFile(1, unix.F_WRLCK)))
			var waiting chan error
			r.whileDetached(func() {
				_, waiting = r.start(opWrite, f, encode(transferIn{})+"late", nil)
				r.settle()
				meanwhile(r)
			})
			r.wantError(<-waiting, unix.EIO)
			r.refresh()
			_, err := r.read(f)
			r.wantError(err, unix.EIO)
			r.wantContent(r.find("f"), "content")
		})
	}
}
