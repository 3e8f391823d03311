package folderwatch

import (
	"encoding/binary"
	"errors"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Synchronous says that the events of a system call that has finished are in the next Drain.
const Synchronous = true

const (
	watchMask = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE |
		unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_DELETE | unix.IN_MOVED_FROM |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR

	// The longest name is that of a FAT or NTFS file: 255 characters, each of several bytes.
	longestEvent = unix.SizeofInotifyEvent + unix.PathMax
	bufferSize   = 32 << 10
)

// Watcher is one inotify instance.
type Watcher struct {
	closed chan struct{} // what Wait blocks on when there is no instance
	budget *budget

	waiting sync.RWMutex // keeps Close from freeing the descriptors that Wait polls
	wake    int          // an eventfd that ends Wait

	mu      sync.Mutex // keeps Close from freeing fd while it is in use
	fd      int        // -1 without an instance, and after Close
	folders map[int]ID // by watch descriptor
	watches map[ID]int
	buffer  []byte
}

// New returns a watcher for folders below top. If the user has no inotify instance left, every Add fails.
func New(_ string) *Watcher {
	w := &Watcher{closed: make(chan struct{}), budget: processBudget(), fd: -1}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return w
	}
	w.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		_ = unix.Close(fd)
		return w
	}
	w.fd = fd
	w.folders = map[int]ID{}
	w.watches = map[ID]int{}
	w.buffer = make([]byte, bufferSize)
	return w
}

// Add watches the open folder fd, which the caller may close afterwards.
// False means that its changes raise no events, so the caller must poll it.
func (w *Watcher) Add(fd int, id ID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fd < 0 {
		return false
	}
	// The kernel is asked even about a known ID, since a new folder may have a deleted one's number.
	previous, known := w.watches[id]
	if !known && !w.budget.take() {
		return false
	}
	watch, ok := w.addWatch(fd, id)
	if known && (!ok || watch != previous) {
		w.removeWatch(previous)
	}
	if !ok {
		w.budget.release(1)
		return false
	}
	w.folders[watch] = id
	w.watches[id] = watch
	return true
}

func (w *Watcher) addWatch(fd int, id ID) (watch int, ok bool) {
	if !isLocal(fd) {
		return 0, false
	}
	watch, err := unix.InotifyAddWatch(w.fd, "/proc/self/fd/"+strconv.Itoa(fd), watchMask)
	if errors.Is(err, unix.ENOSPC) {
		w.budget.pause()
	}
	if err != nil {
		return 0, false
	}
	// An inode has one watch, and its events can name only one ID.
	other, taken := w.folders[watch]
	return watch, !taken || other == id
}

// Remove stops watching a folder, and drops those of its events that have not been drained.
func (w *Watcher) Remove(id ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	watch, known := w.watches[id]
	if !known {
		return
	}
	w.removeWatch(watch)
	w.budget.release(1)
}

func (w *Watcher) removeWatch(watch int) {
	_, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) // fails only if the kernel has dropped it already
	w.forget(watch)
}

func (w *Watcher) forget(watch int) {
	delete(w.watches, w.folders[watch])
	delete(w.folders, watch)
}

// Wait blocks until Drain may have something. It takes no event, and fails after Close.
//
// It does without Go's poller, which would wake a thread for each event even while nobody waits.
func (w *Watcher) Wait() error {
	w.waiting.RLock()
	defer w.waiting.RUnlock()
	if w.fd < 0 {
		<-w.closed
		return os.ErrClosed
	}
	fds := []unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}, {Fd: int32(w.wake), Events: unix.POLLIN}}
	_, err := unix.Poll(fds, -1)
	for errors.Is(err, unix.EINTR) {
		_, err = unix.Poll(fds, -1)
	}
	if fds[1].Revents != 0 {
		return os.ErrClosed
	}
	return err
}

// Drain returns the events so far, and never blocks. Lost says that some are missing,
// which may include an Unwatched. With no events it costs one system call.
func (w *Watcher) Drain() (events []Event, lost bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fd < 0 {
		return nil, false
	}
	for count := 0; count <= maxEvents; {
		size, err := unix.Read(w.fd, w.buffer)
		if err != nil {
			return events, lost || !errors.Is(err, unix.EAGAIN)
		}
		for rest := w.buffer[:size]; len(rest) > 0; count++ {
			var record inotifyRecord
			record, rest = nextRecord(rest)
			lost = lost || record.mask&unix.IN_Q_OVERFLOW != 0
			events = w.appendEvent(events, record)
		}
		// A read that had room for another event has emptied the queue.
		if size+longestEvent <= len(w.buffer) {
			return events, lost
		}
	}
	return events, true
}

func (w *Watcher) appendEvent(events []Event, record inotifyRecord) []Event {
	id, known := w.folders[record.watch]
	kind := inotifyKinds.of(record.mask)
	if !known || kind == 0 {
		return events
	}
	if kind&Unwatched != 0 {
		w.forget(record.watch)
		w.budget.release(1)
	}
	return append(events, Event{Folder: id, Name: record.name, Kind: kind})
}

// Close drops all watches, and ends Wait.
func (w *Watcher) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.closed:
		return
	default:
		close(w.closed)
	}
	if w.fd < 0 {
		return
	}
	_, _ = unix.Write(w.wake, binary.NativeEndian.AppendUint64(nil, 1)) // the counter has room
	w.waiting.Lock()
	defer w.waiting.Unlock()
	_ = unix.Close(w.fd)
	_ = unix.Close(w.wake)
	w.budget.release(len(w.watches))
	w.fd, w.folders, w.watches = -1, nil, nil
}

// inotifyRecord is the kernel's struct inotify_event.
type inotifyRecord struct {
	watch int
	mask  uint32
	name  string
}

// nextRecord decodes the first record of data. The kernel returns only whole ones.
func nextRecord(data []byte) (record inotifyRecord, rest []byte) {
	end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
	return inotifyRecord{
		watch: int(int32(binary.NativeEndian.Uint32(data))),
		mask:  binary.NativeEndian.Uint32(data[4:]),
		name:  unix.ByteSliceToString(data[unix.SizeofInotifyEvent:end]),
	}, data[end:]
}

var inotifyKinds = flagKinds{
	{unix.IN_MODIFY, Content},
	{unix.IN_ATTRIB, Attributes},
	{unix.IN_CREATE | unix.IN_MOVED_TO, Appeared},
	{unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF, Vanished},
	{unix.IN_MOVED_TO | unix.IN_MOVED_FROM, Moved},
	{unix.IN_CLOSE_WRITE, Closed},
	{unix.IN_IGNORED, Unwatched},
}
