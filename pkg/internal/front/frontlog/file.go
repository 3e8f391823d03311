package frontlog

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"
)

// partSize is the size at which the log becomes PATH.1, and replaces the part of that name.
const partSize = 4 << 20

// sharedFile appends to a log that other processes write and rotate too, which the usual
// rotating writers do not allow. It never waits and never fails: a full disk or a frozen
// process must not hold up a call, so a line that cannot be stored is dropped.
type sharedFile struct {
	locate   func() (string, error)
	partSize int64
	// takesCrashes makes the Go runtime write its report here too when the process crashes.
	takesCrashes bool

	mu   sync.Mutex
	path string
	file *os.File
}

func (f *sharedFile) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	size, err := f.ensureOpen()
	if err == nil && size >= f.partSize {
		f.rotate()
		size, err = f.ensureOpen()
	}
	// The log passes its size only while another process is in the middle of rotating it.
	if err == nil && size < 2*f.partSize {
		_, _ = f.file.Write(line) // one write in append mode, so lines never mix
	}
	return len(line), nil
}

// ensureOpen makes sure that the open file is the one at the log's path, and returns its size.
func (f *sharedFile) ensureOpen() (size int64, err error) {
	if size, ok := f.current(); ok {
		return size, nil
	}
	if f.path == "" {
		path, err := f.locate()
		if err != nil {
			return 0, err
		}
		f.path = path
	}
	// Not MkdirAll: the folder above is the home, and a late line must not bring back one
	// that was deleted.
	_ = os.Mkdir(filepath.Dir(f.path), 0o700)
	const flags = os.O_WRONLY | os.O_APPEND | os.O_CREATE | unix.O_NOFOLLOW | unix.O_NONBLOCK
	file, err := os.OpenFile(f.path, flags, 0o600)
	if err != nil {
		return 0, err
	}
	if f.file != nil {
		_ = f.file.Close()
	}
	f.file = file
	if f.takesCrashes {
		_ = debug.SetCrashOutput(file, debug.CrashOptions{})
	}
	size, _ = f.current()
	return size, nil
}

// current reports whether the open file is still at the log's path.
func (f *sharedFile) current() (size int64, ok bool) {
	if f.file == nil {
		return 0, false
	}
	open, err := f.file.Stat()
	if err != nil {
		return 0, false
	}
	named, err := os.Lstat(f.path)
	return open.Size(), err == nil && os.SameFile(open, named)
}

// rotate holds a lock on the full file, so that only one of the processes that find it full
// renames it.
func (f *sharedFile) rotate() {
	fd := int(f.file.Fd())
	if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil {
		return
	}
	if _, ok := f.current(); ok {
		_ = os.Rename(f.path, f.path+".1")
	}
	_ = unix.Flock(fd, unix.LOCK_UN)
}
