//go:build linux

package main

import (
	"fmt"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

var (
	openFlags = map[string]int{
		"rdonly": unix.O_RDONLY, "wronly": unix.O_WRONLY, "rdwr": unix.O_RDWR,
		"creat": unix.O_CREAT, "excl": unix.O_EXCL, "trunc": unix.O_TRUNC, "append": unix.O_APPEND,
		"nofollow": unix.O_NOFOLLOW, "tmpfile": unix.O_TMPFILE,
	}
	fallocateModes = map[string]int{
		"grow": 0, "keep": unix.FALLOC_FL_KEEP_SIZE,
		"punch": unix.FALLOC_FL_PUNCH_HOLE, "zero": unix.FALLOC_FL_ZERO_RANGE,
	}
	whences   = map[string]int{"end": unix.SEEK_END, "data": unix.SEEK_DATA, "hole": unix.SEEK_HOLE}
	lockTypes = map[string]int{"read": unix.F_RDLCK, "write": unix.F_WRLCK, "none": unix.F_UNLCK}
	flockOps  = map[string]int{"read": unix.LOCK_SH, "write": unix.LOCK_EX, "none": unix.LOCK_UN}
)

// fileCalls take a name for a descriptor first, which open, listen or connect gives it.
var fileCalls = map[string]call{
	"open":      action(open),
	"close":     action(func(w words) error { return w.file().close() }),
	"fsync":     action(func(w words) error { return unix.Fsync(w.fd()) }),
	"fchmod":    action(func(w words) error { return unix.Fchmod(w.fd(), w.mode(1)) }),
	"ftruncate": action(func(w words) error { return unix.Ftruncate(w.fd(), w.number(1)) }),
	"fallocate": action(func(w words) error {
		return unix.Fallocate(w.fd(), uint32(w.flags(1, fallocateModes)), w.number(2), w.number(3))
	}),
	"flink": action(func(w words) error {
		source := fmt.Sprint("/proc/self/fd/", w.fd())
		return unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, w[1], unix.AT_SYMLINK_FOLLOW)
	}),
	"write": action(func(w words) error {
		return writeAll(w.data(1), func(data []byte) (int, error) { return unix.Write(w.fd(), data) })
	}),
	"pwrite": action(func(w words) error {
		return writeAll(w.data(2), func(data []byte) (int, error) { return unix.Pwrite(w.fd(), data, w.number(1)) })
	}),
	"read": func(w words) (string, error) {
		return readOnce(w.number(1), func(buffer []byte) (int, error) { return unix.Read(w.fd(), buffer) })
	},
	"pread": func(w words) (string, error) {
		offset := w.number(1)
		return readOnce(w.number(2), func(buffer []byte) (int, error) { return unix.Pread(w.fd(), buffer, offset) })
	},
	"lseek": func(w words) (string, error) {
		offset, err := unix.Seek(w.fd(), w.number(1), w.flags(2, whences))
		return strconv.FormatInt(offset, 10), err
	},

	"map":   action(func(w words) error { return w.file().mapWhole() }),
	"unmap": action(func(w words) error { return w.file().unmap() }),
	"peek":  func(w words) (string, error) { return summarize(w.file().mapping), nil },
	"poke": action(func(w words) error {
		mapping := w.file().mapping
		if len(mapping) == 0 {
			return unix.EFAULT
		}
		copy(mapping[int(w.number(1))%len(mapping):], w.data(2))
		return nil
	}),

	"trylock": action(func(w words) error { return lock(w, false) }),
	"lock":    action(func(w words) error { return lock(w, true) }),
	"getlock": conflictingLock,

	"listen":  action(listen),
	"connect": action(connect),
	"accept": action(func(w words) error {
		fd, _, err := unix.Accept4(w.fd(), unix.SOCK_CLOEXEC)
		return w[1:].file().replace(fd, err)
	}),
}

// file is a descriptor, which is -1 when it is closed, and its mapping.
type file struct {
	fd      int
	mapping []byte
}

var (
	files      = map[string]*file{}
	filesMutex sync.Mutex
)

func (w words) file() *file {
	filesMutex.Lock()
	defer filesMutex.Unlock()
	if files[w[0]] == nil {
		files[w[0]] = &file{fd: -1}
	}
	return files[w[0]]
}

func (w words) fd() int { return w.file().fd }

// open takes NAME PATH FLAGS [MODE].
func open(w words) error {
	mode := uint32(0o666)
	if len(w) > 3 {
		mode = w.mode(3)
	}
	return w.file().replace(unix.Open(w[1], w.flags(2, openFlags)|unix.O_CLOEXEC, mode))
}

// replace takes the results of a call that makes a descriptor.
func (f *file) replace(fd int, err error) error {
	if err != nil {
		return err
	}
	old := *f
	f.fd = fd
	if old.fd < 0 {
		return nil
	}
	return old.close()
}

func (f *file) close() error {
	fd := f.fd
	f.fd = -1
	return unix.Close(fd)
}

func (f *file) mapWhole() error {
	var stat unix.Stat_t
	if err := unix.Fstat(f.fd, &stat); err != nil {
		return err
	}
	// A folder's size, which differs among file systems, must not decide the error.
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	var err error
	f.mapping, err = unix.Mmap(f.fd, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return err
}

func (f *file) unmap() error {
	mapping := f.mapping
	f.mapping = nil
	if err := unix.Msync(mapping, unix.MS_SYNC); err != nil {
		return err
	}
	return unix.Munmap(mapping)
}

func writeAll(data []byte, write func([]byte) (int, error)) error {
	n, err := write(data)
	if err == nil && n != len(data) {
		return fmt.Errorf("only %d bytes", n)
	}
	return err
}

func readOnce(size int64, read func([]byte) (int, error)) (string, error) {
	buffer := make([]byte, size)
	n, err := read(buffer)
	if err != nil {
		return "", err
	}
	return summarize(buffer[:n]), nil
}

// lock takes NAME flock|posix|ofd read|write|none [START LENGTH].
func lock(w words, wait bool) error {
	if w[1] == "flock" {
		operation := w.flags(2, flockOps)
		if !wait {
			operation |= unix.LOCK_NB
		}
		return unix.Flock(w.fd(), operation)
	}
	commands := map[string]int{"posix": unix.F_SETLK, "ofd": unix.F_OFD_SETLK}
	if wait {
		commands = map[string]int{"posix": unix.F_SETLKW, "ofd": unix.F_OFD_SETLKW}
	}
	return unix.FcntlFlock(uintptr(w.fd()), w.flags(1, commands), w.lockRange())
}

func (w words) lockRange() *unix.Flock_t {
	return &unix.Flock_t{Type: int16(w.flags(2, lockTypes)), Start: w.number(3), Len: w.number(4)}
}

// conflictingLock has the arguments of lock, and answers "ok" if nothing is in its way.
func conflictingLock(w words) (string, error) {
	found := w.lockRange()
	command := w.flags(1, map[string]int{"posix": unix.F_GETLK, "ofd": unix.F_OFD_GETLK})
	err := unix.FcntlFlock(uintptr(w.fd()), command, found)
	if err != nil || found.Type == unix.F_UNLCK {
		return "", err
	}
	name := map[int16]string{unix.F_RDLCK: "read", unix.F_WRLCK: "write"}[found.Type]
	return fmt.Sprintf("%s %d %d", name, found.Start, found.Len), nil
}

func (f *file) makeSocket() error {
	return f.replace(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
}

func listen(w words) error {
	if err := w.file().makeSocket(); err != nil {
		return err
	}
	if err := unix.Bind(w.fd(), &unix.SockaddrUnix{Name: w[1]}); err != nil {
		return err
	}
	return unix.Listen(w.fd(), 8)
}

func connect(w words) error {
	if err := w.file().makeSocket(); err != nil {
		return err
	}
	return unix.Connect(w.fd(), &unix.SockaddrUnix{Name: w[1]})
}
