package openfiles

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// closes is the one inotify instance that all holders share.
var closes = closeWatcher{listeners: map[int]map[chan<- struct{}]bool{}}

// closeWatcher tells when an open file description of a file is closed for the last time.
type closeWatcher struct {
	mu        sync.Mutex
	isStarted bool
	inotify   int
	listeners map[int]map[chan<- struct{}]bool // by watch
}

// add signals listener at each close of a file, until remove is called. The kernel checks
// the permission to read the file, for which it may send a GETATTR.
func (w *closeWatcher) add(path string, listener chan<- struct{}) (watch int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isStarted {
		w.inotify, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return 0, err
		}
		w.isStarted = true
		go w.read(os.NewFile(uintptr(w.inotify), "inotify"))
	}
	watch, err = unix.InotifyAddWatch(w.inotify, path, unix.IN_CLOSE)
	if err != nil {
		return 0, err
	}
	if w.listeners[watch] == nil {
		w.listeners[watch] = map[chan<- struct{}]bool{}
	}
	w.listeners[watch][listener] = true
	return watch, nil
}

func (w *closeWatcher) remove(watch int, listener chan<- struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.listeners[watch], listener)
	if len(w.listeners[watch]) == 0 {
		delete(w.listeners, watch)
		_, _ = unix.InotifyRmWatch(w.inotify, uint32(watch))
	}
}

func (w *closeWatcher) read(inotify *os.File) {
	buffer := make([]byte, 4096)
	for {
		n, err := inotify.Read(buffer)
		if err != nil {
			return
		}
		w.mu.Lock()
		// The events of a watch on a file carry no name, so all have the same size.
		for offset := 0; offset < n; offset += unix.SizeofInotifyEvent {
			watch := int(binary.NativeEndian.Uint32(buffer[offset:]))
			for listener := range w.listeners[watch] {
				signal(listener)
			}
		}
		w.mu.Unlock()
	}
}
