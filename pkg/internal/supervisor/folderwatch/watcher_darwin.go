package folderwatch

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Synchronous is false, since FSEvents reports a change some time after its system call.
const Synchronous = false

// maxFolders bounds the memory of a watcher. The stream itself costs the same for any number.
const maxFolders = 1 << 20

// Watcher is one FSEvents stream, which covers everything below a path.
type Watcher struct {
	top    string
	device uint64
	queue  *pathQueue

	mu      sync.Mutex // lets Close run beside the other methods
	stream  *stream    // nil if it could not be started, and after Close
	folders folderSet
}

// New returns a watcher for top and the folders below it. If FSEvents refuses, every Add fails.
func New(top string) *Watcher {
	w := &Watcher{queue: newPathQueue(), folders: folderSet{}}
	dir, err := os.OpenFile(top, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return w
	}
	defer dir.Close()
	w.top = hostfs.PathOf(dir) // FSEvents needs the path without links, and spelled as on the disk.
	id, exists := idAt(w.top)
	if exists && isLocal(int(dir.Fd())) {
		w.device = id.Device
		w.stream = startStream(w.top, w.queue)
	}
	return w
}

// isLocal says whether fd is on one of Apple's own disk formats. On a network or FUSE
// file system, what another machine does raises no event.
func isLocal(fd int) bool {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(fd, &stat); err != nil {
		return false
	}
	format := unix.ByteSliceToString(stat.Fstypename[:])
	return format == "apfs" || format == "hfs"
}

// Add watches the open folder fd, which the caller may close afterwards.
// False means that its changes raise no events, so the caller must poll it.
func (w *Watcher) Add(fd int, id ID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream == nil || id.Device != w.device || len(w.folders) >= maxFolders || !w.covers(fd) {
		return false
	}
	w.folders[id] = true
	return true
}

// covers says whether a folder is below the stream's path, which it is not once the top has moved.
func (w *Watcher) covers(fd int) bool {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(duplicate), "/")
	defer dir.Close()
	return hostfs.Within(hostfs.PathOf(dir), w.top)
}

// Remove stops watching a folder, and drops those of its events that have not been drained.
func (w *Watcher) Remove(id ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.folders, id)
}

// Wait blocks until Drain may have something. It takes no event, and fails after Close.
func (w *Watcher) Wait() error { return w.queue.wait() }

// Drain returns the events that have arrived, and waits for no more. Lost says that some are missing.
// A folder that is deleted has no event of its own, only that of its name in its parent.
func (w *Watcher) Drain() (events []Event, lost bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.folders.drain(w.queue)
}

// Close ends the stream, and Wait.
func (w *Watcher) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream != nil {
		w.stream.stop()
		w.stream = nil
	}
	clear(w.folders)
	w.queue.close()
}
