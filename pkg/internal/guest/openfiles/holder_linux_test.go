package openfiles

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// newPollableFile makes a FIFO. Like a file of a FUSE mount, and unlike one on a disk, it
// can be both locked and polled.
func newPollableFile(t *testing.T) (string, fileID) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fifo")
	must(t, unix.Mkfifo(path, 0o600))
	return path, idOf(t, path)
}

// takeLock has a child lock the file, and finds the holder while the child waits for it.
func takeLock(t *testing.T, c *child, path, how string) *Holder {
	t.Helper()
	obstacle, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	must(t, err)
	must(t, lock(obstacle, how))
	fmt.Fprintln(c.steps, how)
	file := idOf(t, path)
	for {
		call, isKnown := readLockCall(c.thread)
		if isKnown && file.isOpenAs(c.thread, call.fd) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	kind := Record
	if how == "flock" {
		kind = Flock
	}
	h, err := FindHolder(c.thread, kind, file.device, file.inode)
	must(t, err)
	t.Cleanup(h.Release)
	must(t, unix.Close(obstacle))
	c.finish(how)
	return h
}

func TestHolderLivesAsLongAsItsLock(t *testing.T) {
	for _, test := range []struct {
		newFile             func(*testing.T) (string, fileID)
		how, survives, ends string
	}{
		{newPollableFile, "flock", "", "close"},
		{newPollableFile, "flock", "dup close", "exit"},
		{newPollableFile, "flock", "", "close open"},
		{newPollableFile, "flock", "fork close", "end-heir"},
		{newPollableFile, "ofd", "fork close", "end-heir"},
		{newPollableFile, "posix", "", "close open"},
		{newPollableFile, "posix", "", "dup close"},
		{newPollableFile, "posix", "", "fork close"},
		{newPollableFile, "posix", "", "fork exit"},
		// These take the way of old kernels.
		{newFile, "flock", "fork close", "end-heir"},
		{newFile, "ofd", "map-shared close", "unmap"},
		{newFile, "posix", "", "close"},
	} {
		for _, observer := range []string{"IsAlive", "Ended"} {
			t.Run(strings.Join([]string{test.how, test.survives, test.ends, observer}, ","), func(t *testing.T) {
				path, _ := test.newFile(t)
				c := startChild(t, path)
				c.do("open")
				h := takeLock(t, c, path, test.how)
				c.do(strings.Fields(test.survives)...)
				if !h.IsAlive() {
					t.Fatal("it ended too soon")
				}
				c.do(strings.Fields(test.ends)...)
				if observer == "Ended" {
					<-h.Ended()
				}
				if h.IsAlive() {
					t.Fatal("it is still alive")
				}
			})
		}
	}
}

func TestHolderIsTheDescriptorInTheCall(t *testing.T) {
	path, _ := newPollableFile(t)
	c := startChild(t, path)
	c.do("open", "open")
	h := takeLock(t, c, path, "flock")
	c.do("close")
	if h.IsAlive() {
		t.Error("another description keeps it alive")
	}
}

func TestHolderOfAThreadThatIsInNoLockCall(t *testing.T) {
	path, file := newPollableFile(t)
	c := startChild(t, path)
	if _, err := FindHolder(c.thread, Flock, file.device, file.inode); !errors.Is(err, unix.EBADF) {
		t.Errorf("without a descriptor: %v", err)
	}
	c.do("open")
	h, err := FindHolder(c.thread, Flock, file.device, file.inode)
	must(t, err)
	if !h.IsAlive() {
		t.Error("it ended too soon")
	}
	h.Release()
	<-h.Ended()
}

func TestListenersShareAWatch(t *testing.T) {
	path, _ := newFile(t)
	first, second := make(chan struct{}, 1), make(chan struct{}, 1)
	watch, err := closes.add(path, first)
	must(t, err)
	_, err = closes.add(path, second)
	must(t, err)
	closes.remove(watch, first)
	startChild(t, path).do("open", "close")
	<-second
	closes.remove(watch, second)
	if _, err := unix.InotifyRmWatch(closes.inotify, uint32(watch)); err == nil {
		t.Error("the watch outlived its listeners")
	}
}
