package openfiles

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// inotify stands in for fanotify, whose marks on a file system only the real root may set.
func TestAlarm(t *testing.T) {
	path, _ := newFile(t)
	var refusal error
	a, err := newAlarm(func() (*os.File, error) {
		if refusal != nil {
			return nil, refusal
		}
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		must(t, err)
		_, err = unix.InotifyAddWatch(fd, path, unix.IN_OPEN)
		return os.NewFile(uintptr(fd), "inotify"), err
	})
	must(t, err)
	for range 3 {
		a.Rearm()
		if a.HasRung() {
			t.Fatal("it rang before the open")
		}
		_, err := os.ReadFile(path)
		must(t, err)
		if !a.HasRung() {
			t.Fatal("it missed the open")
		}
		must(t, a.Wait())
	}

	refusal = unix.EMFILE
	a.Rearm()
	if !a.HasRung() {
		t.Error("it is quiet although it is not armed")
	}
	must(t, a.Wait())

	refusal = nil
	a.Rearm()
	go a.Close()
	if a.Wait() == nil {
		t.Error("Wait succeeded after Close")
	}
}
