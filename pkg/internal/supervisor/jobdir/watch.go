package jobdir

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A process that waits for news of a job makes a FIFO in the job's folder, and whoever adds to
// the job writes a byte to each FIFO there. Unlike file events, that works alike on Linux and
// macOS, has no limit for a user, and shows whether anybody is still waiting.

const watchersDir = "watchers"

// Watcher learns of a job's new output, its pid and its end.
type Watcher struct {
	// Changed gets a value after news. Several changes may share one.
	Changed <-chan struct{}

	fifo *os.File
}

// Watch begins to watch a job. On a full disk it returns a watcher that gets no news, and so
// does a job of an older Mirage. So the caller must also look by itself now and then.
func (d Dir) Watch() *Watcher {
	_ = os.Mkdir(d.path(watchersDir), 0o700) // It may exist.
	path := filepath.Join(d.path(watchersDir), rand.Text())
	if unix.Mkfifo(path, 0o600) != nil {
		return &Watcher{}
	}
	// With a writing end of its own, the open does not wait and a read sees no end of file.
	fifo, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		_ = os.Remove(path)
		return &Watcher{}
	}
	changed := make(chan struct{}, 1)
	go func() {
		news := make([]byte, 512)
		for {
			if _, err := fifo.Read(news); err != nil {
				return
			}
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}()
	return &Watcher{Changed: changed, fifo: fifo}
}

// Close ends the watch.
func (w *Watcher) Close() {
	if w.fifo == nil {
		return
	}
	// Go cannot poll a FIFO on macOS, so there Close does not interrupt a read. A byte does.
	fd, err := openForNews(w.fifo.Name())
	_ = os.Remove(w.fifo.Name())
	_ = w.fifo.Close()
	if err == nil {
		sendNews(fd)
	}
}

// Notify wakes the job's watchers. It never waits for one.
func (d Dir) Notify() { d.wakeWatchers() }

// IsWatched reports whether a living process watches the job.
func (d Dir) IsWatched() bool { return d.wakeWatchers() > 0 }

func (d Dir) wakeWatchers() (living int) {
	entries, _ := os.ReadDir(d.path(watchersDir))
	for _, entry := range entries {
		if fd, err := openForNews(filepath.Join(d.path(watchersDir), entry.Name())); err == nil {
			sendNews(fd)
			living++
		}
	}
	return living
}

// openForNews fails for a FIFO whose watcher has died.
func openForNews(path string) (fd int, err error) {
	return unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

// sendNews also closes the FIFO. One that is full has news already.
func sendNews(fd int) {
	_, _ = unix.Write(fd, []byte{0})
	_ = unix.Close(fd)
}
